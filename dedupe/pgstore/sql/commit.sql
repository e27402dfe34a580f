-- $1 id, $2 owner, $3 outcome, $4 TTL in microseconds, $5 lease in milliseconds.
-- Completes a record inside the transaction of a handler, which locks the row until the commit.
-- The first setting ends the session if the handler then stalls for a whole lease, so that the
-- key can be taken over. The second makes the commit wait for the disk.
UPDATE grpcguard_records
SET outcome = $3, key = NULL, expires = clock_timestamp() + $4::bigint * interval '1 microsecond'
WHERE id = $1 AND owner = $2 AND outcome IS NULL AND expires > clock_timestamp()
RETURNING set_config('idle_in_transaction_session_timeout', least($5::bigint, 2147483647)::text, true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)
