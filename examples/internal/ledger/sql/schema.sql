CREATE TABLE IF NOT EXISTS charges (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    account      TEXT NOT NULL,
    reference    TEXT NOT NULL, -- Not unique: a double charge must show.
    card         TEXT NOT NULL,
    amount_minor INTEGER NOT NULL,
    currency     TEXT NOT NULL,
    labels       TEXT NOT NULL, -- JSON
    created_us   INTEGER NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS charges_by_account ON charges (account, seq);
CREATE INDEX IF NOT EXISTS charges_by_reference ON charges (reference, seq);
