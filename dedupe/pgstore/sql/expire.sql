-- Visits at most $1 rows that are due. A row that has lived longer than its claim foresaw is due again
-- later, and within a day, since an unknown row that is resolved expires sooner than it would have.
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
