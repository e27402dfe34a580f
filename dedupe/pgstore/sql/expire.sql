-- Visits at most $1 rows whose sweep_after has passed, and deletes those that have expired.
-- sweep_after is only an estimate from the claim, so a row that is still live gets a later one.
-- That is at most a day away, because resolving an unknown row brings its expiry forward.
WITH due AS (
    SELECT id, expires FROM grpcguard_records WHERE sweep_after <= now()
    ORDER BY sweep_after LIMIT $1 FOR UPDATE SKIP LOCKED
), deleted AS (
    DELETE FROM grpcguard_records WHERE id = ANY (ARRAY(SELECT id FROM due WHERE expires <= now()))
), postponed AS (
    UPDATE grpcguard_records SET sweep_after = least(expires, now() + interval '1 day')
    WHERE id = ANY (ARRAY(SELECT id FROM due WHERE expires > now()))
)
SELECT count(*) FROM due
