-- $1 id, $2 owner, $3 outcome, $4 TTL in microseconds, $5 lease in milliseconds.
-- The row is locked from here to the commit. If the owner stalls in between for as long as a
-- lease, the server ends its session, so that the key can be taken over.
UPDATE grpcguard_records
SET outcome = $3, key = NULL, expires = clock_timestamp() + $4::bigint * interval '1 microsecond'
WHERE id = $1 AND owner = $2 AND outcome IS NULL AND expires > clock_timestamp()
RETURNING set_config('idle_in_transaction_session_timeout', least($5::bigint, 2147483647)::text, true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)
