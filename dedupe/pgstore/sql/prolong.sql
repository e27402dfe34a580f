-- Follows apply.sql in its transaction, with a renewal for each claim. grpcguard_apply plans a row's
-- deletion (sweep_after) from its claim's TTL, so a claim is sent with the short TTL of a done
-- record. This gives the row the long expiry that it needs if its owner dies.
SELECT count(*) FROM grpcguard_apply($1, $2, $3, $4, $5, $6, $7, $8)
