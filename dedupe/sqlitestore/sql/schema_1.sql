-- Rows lie in order of arrival, so the rows of one batch share pages, and only
-- the narrow index on id is written at random. Times are Unix microseconds.
CREATE TABLE grpcguard_records (
    seq         INTEGER PRIMARY KEY,
    id          BLOB    NOT NULL UNIQUE,
    format      INTEGER NOT NULL,
    fingerprint BLOB    NOT NULL,
    owner       BLOB    NOT NULL,
    lease_end   INTEGER NOT NULL,
    expires     INTEGER NOT NULL,
    key         BLOB,             -- Until the record is done.
    outcome     BLOB              -- Once it is done.
) STRICT;

CREATE INDEX grpcguard_records_expires ON grpcguard_records (expires);
