-- Visits at most $1 rows that are due. A row that has lived longer than its claim foresaw is due again later.
WITH due AS (
    SELECT id, expires FROM grpcguard_records WHERE sweep_after <= now()
    ORDER BY sweep_after LIMIT $1 FOR UPDATE SKIP LOCKED
), deleted AS (
    DELETE FROM grpcguard_records WHERE id = ANY (ARRAY(SELECT id FROM due WHERE expires <= now()))
), postponed AS (
    UPDATE grpcguard_records SET sweep_after = expires WHERE id = ANY (ARRAY(SELECT id FROM due WHERE expires > now()))
)
SELECT count(*) FROM due
