-- Renews the claims that apply.sql has just made, in the same transaction. A claim sets
-- sweep_after from its TTL, so it is sent with the short TTL that most rows have once they are done.
-- The renewal then gives the row the long expiry that it needs if its owner dies.
SELECT count(*) FROM grpcguard_apply($1, $2, $3, $4, $5, $6, $7, $8)
