-- Visits at most $1 rows whose sweep_after is from $2 to $3 microseconds ahead, and deletes those that
-- have expired. See expire.go. A row that is still live is planned again, for when it will expire.
-- An unfinished row may yet be done and expire sooner, so it is visited when its lease ends, and then daily.
WITH due AS (
    SELECT id, expires FROM grpcguard_records
    WHERE sweep_after > now() + $2 * interval '1 microsecond' AND sweep_after <= now() + $3 * interval '1 microsecond'
    ORDER BY sweep_after LIMIT $1 FOR UPDATE SKIP LOCKED
), deleted AS (
    DELETE FROM grpcguard_records WHERE id = ANY (ARRAY(SELECT id FROM due WHERE expires <= now()))
), postponed AS (
    UPDATE grpcguard_records SET sweep_after = $3 * interval '1 microsecond' + CASE
        WHEN outcome IS NOT NULL THEN expires
        WHEN lease_end > now() THEN lease_end
        ELSE least(expires, now() + interval '1 day') END
    WHERE id = ANY (ARRAY(SELECT id FROM due WHERE expires > now()))
)
SELECT count(*) FROM due
