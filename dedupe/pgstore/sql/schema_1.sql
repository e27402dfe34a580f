-- A completion changes no indexed column, and the fill factor leaves it room in its page,
-- so it writes no index. That is why expiry goes by sweep_after, which only a claim sets.
CREATE TABLE grpcguard_records (
    lease_end   timestamptz NOT NULL,
    expires     timestamptz NOT NULL,
    sweep_after timestamptz NOT NULL,
    format      smallint    NOT NULL,
    id          bytea       PRIMARY KEY,
    fingerprint bytea       NOT NULL,
    owner       bytea       NOT NULL,
    key         bytea,               -- Until the record is done.
    outcome     bytea                -- Once it is done.
) WITH (fillfactor = 40);

CREATE INDEX grpcguard_records_sweep_after ON grpcguard_records (sweep_after);

-- Applies a batch of steps, given as parallel arrays. Only gets may repeat an id.
-- Kinds: c claim, t claim or take over, n renew, d complete, r release, f forget, g get.
-- Spans are microseconds. A payload is a claim's key or a completion's outcome.
--
-- It returns a row with only an id for each change that it made, and then the live records
-- of the other steps. A step never waits for a row that another transaction holds: it changes
-- nothing, and its caller tries again. Only an insert can wait, briefly, for a rival's insert
-- to commit. Inserts go first and in order, so batches cannot deadlock.
--
-- A function keeps its plans behind a pooler too. They are made once, perhaps while the table
-- is empty, so the settings leave the planner nothing but look-ups by key.
CREATE FUNCTION grpcguard_apply(
    kinds "char"[], ids bytea[], owners bytea[], leases bigint[], ttls bigint[],
    fingerprints bytea[], payloads bytea[], record_format smallint)
RETURNS TABLE (id bytea, format smallint, owner bytea, fingerprint bytea, outcome bytea, live boolean)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET enable_hashjoin = off
SET enable_mergejoin = off
SET jit = off
SET lock_timeout = '50ms'
AS $$
#variable_conflict use_column
DECLARE
    micro   CONSTANT interval := '1 microsecond';
    at      CONSTANT timestamptz := clock_timestamp();
    changed bytea[] := '{}';
BEGIN
    IF kinds && '{c,t}' THEN
        WITH claims AS (
            INSERT INTO grpcguard_records (id, owner, fingerprint, key, format, lease_end, expires, sweep_after)
            SELECT id, owner, fingerprint, key, record_format,
                at + lease * micro, at + (lease + ttl) * micro, at + (lease + ttl) * micro
            FROM unnest(kinds, ids, owners, leases, ttls, fingerprints, payloads) AS s(kind, id, owner, lease, ttl, fingerprint, key)
            -- ON CONFLICT alone would wait for a transaction that is changing the row.
            WHERE kind IN ('c', 't') AND (SELECT true FROM grpcguard_records r WHERE r.id = s.id) IS NULL
            ORDER BY id
            ON CONFLICT DO NOTHING
            RETURNING id
        ) SELECT changed || array_agg(id) INTO changed FROM claims;
    END IF;

    IF 'd' = ANY (kinds) THEN
        WITH completions AS (
            UPDATE grpcguard_records r SET outcome = s.outcome, key = NULL, expires = at + s.ttl * micro
            FROM unnest(kinds, ids, owners, ttls, payloads) AS s(kind, id, owner, ttl, outcome), LATERAL (
                SELECT ctid FROM grpcguard_records
                WHERE id = s.id AND owner = s.owner AND outcome IS NULL AND expires > at
                FOR NO KEY UPDATE SKIP LOCKED) locked
            WHERE s.kind = 'd' AND r.ctid = locked.ctid
            RETURNING r.id
        ) SELECT changed || array_agg(id) INTO changed FROM completions;
    END IF;

    IF 'n' = ANY (kinds) THEN
        WITH renewals AS (
            -- Ending a lease again must not move its end: a batch that read the clock earlier would find it live.
            UPDATE grpcguard_records r
            SET lease_end = CASE WHEN s.lease = 0 THEN least(r.lease_end, at) ELSE at + s.lease * micro END,
                expires = at + (s.lease + s.ttl) * micro
            FROM unnest(kinds, ids, owners, leases, ttls) AS s(kind, id, owner, lease, ttl), LATERAL (
                SELECT ctid FROM grpcguard_records
                WHERE id = s.id AND owner = s.owner AND outcome IS NULL AND expires > at
                FOR NO KEY UPDATE SKIP LOCKED) locked
            WHERE s.kind = 'n' AND r.ctid = locked.ctid
            RETURNING r.id
        ) SELECT changed || array_agg(id) INTO changed FROM renewals;
    END IF;

    IF kinds && '{r,f}' THEN
        WITH deletions AS (
            DELETE FROM grpcguard_records r
            USING unnest(kinds, ids, owners) AS s(kind, id, owner), LATERAL (
                SELECT ctid FROM grpcguard_records
                WHERE id = s.id AND (s.kind = 'f' OR owner = s.owner AND outcome IS NULL AND expires > at)
                FOR UPDATE SKIP LOCKED) locked
            WHERE s.kind IN ('r', 'f') AND r.ctid = locked.ctid
            RETURNING r.id
        ) SELECT changed || array_agg(id) INTO changed FROM deletions;
    END IF;

    -- Claims that found a row: it may have expired, or be there to take over.
    IF kinds && '{c,t}' AND cardinality(changed) < cardinality(ids) THEN
        WITH takeovers AS (
            UPDATE grpcguard_records r
            SET owner = s.owner, fingerprint = s.fingerprint, key = s.key, format = record_format, outcome = NULL,
                lease_end = at + s.lease * micro, expires = at + (s.lease + s.ttl) * micro
            FROM unnest(kinds, ids, owners, leases, ttls, fingerprints, payloads) AS s(kind, id, owner, lease, ttl, fingerprint, key), LATERAL (
                SELECT ctid FROM grpcguard_records
                WHERE id = s.id AND (expires <= at OR s.kind = 't' AND outcome IS NULL AND lease_end <= at AND fingerprint = s.fingerprint)
                FOR NO KEY UPDATE SKIP LOCKED) locked
            WHERE s.kind IN ('c', 't') AND r.ctid = locked.ctid
            RETURNING r.id
        ) SELECT changed || array_agg(id) INTO changed FROM takeovers;
    END IF;

    RETURN QUERY SELECT unnest(changed), NULL::smallint, NULL::bytea, NULL::bytea, NULL::bytea, NULL::boolean;
    IF cardinality(changed) < cardinality(ids) THEN
        RETURN QUERY
        SELECT r.id, r.format, r.owner, r.fingerprint, r.outcome, r.lease_end > at
        FROM grpcguard_records r
        WHERE r.expires > at AND r.id = ANY (ARRAY(
            SELECT s.id FROM unnest(kinds, ids) AS s(kind, id)
            WHERE s.kind = 'g' OR s.id NOT IN (SELECT unnest(changed))));
    END IF;
END
$$;
