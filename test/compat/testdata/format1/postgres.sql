--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: grpcguard_apply("char"[], bytea[], bytea[], bigint[], bigint[], bytea[], bytea[], smallint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.grpcguard_apply(kinds "char"[], ids bytea[], owners bytea[], leases bigint[], ttls bigint[], fingerprints bytea[], payloads bytea[], record_format smallint) RETURNS TABLE(id bytea, format smallint, owner bytea, fingerprint bytea, outcome bytea, live boolean)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '50ms'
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: grpcguard_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.grpcguard_migrations (
    version integer NOT NULL
);


--
-- Name: grpcguard_records; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.grpcguard_records (
    lease_end timestamp with time zone NOT NULL,
    expires timestamp with time zone NOT NULL,
    sweep_after timestamp with time zone NOT NULL,
    format smallint NOT NULL,
    id bytea NOT NULL,
    fingerprint bytea NOT NULL,
    owner bytea NOT NULL,
    key bytea,
    outcome bytea
)
WITH (fillfactor='40');


--
-- Data for Name: grpcguard_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.grpcguard_migrations VALUES (1);


--
-- Data for Name: grpcguard_records; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.grpcguard_records VALUES ('2027-01-02 10:13:01.548617+00', '2075-12-21 10:12:46.551608+00', '2075-12-21 10:13:01.548617+00', 1, '\x68b54fa57c07cacd461c3bc50e520d6604bae3044196e6ac30a6ceb9e14f1e0a', '\xa7ba17ed66a2934e005f9d4dec6e124d18f9daac769af84335e8ae9306cd5a30', '\xc1bb85844306ca4063b6315d7179d49d', NULL, '\x722209726567696f6e0065752209726567696f6e0075732a0c74726163652d62696e0000ff0a090a0463685f3118e209');
INSERT INTO public.grpcguard_records VALUES ('2027-01-02 10:13:01.553167+00', '2075-12-21 10:12:46.555775+00', '2075-12-21 10:13:01.553167+00', 1, '\xd93c5c64464bd07a51bbf4d28fba832a876d5035e432304407db07567a321837', '\xa7ba17ed66a2934e005f9d4dec6e124d18f9daac769af84335e8ae9306cd5a30', '\xc8f6a295a48e6f6585f6209fe104cd0d', NULL, '\x721a5108091215746865206361726420776173206465636c696e65641a360a28747970652e676f6f676c65617069732e636f6d2f676f6f676c652e7270632e4572726f72496e666f120a0a084445434c494e4544');
INSERT INTO public.grpcguard_records VALUES ('2027-01-02 10:13:01.561126+00', '2075-12-21 10:12:46.561791+00', '2075-12-21 10:13:01.561126+00', 1, '\x812f61c1f47442bd0daa964e397fd37c4ad2849bd994a9c1f1208979a83f9d41', '\xa7ba17ed66a2934e005f9d4dec6e124d18f9daac769af84335e8ae9306cd5a30', '\xb5f669d32bd20fb52eed94e875dbefe9', NULL, '\x6e');
INSERT INTO public.grpcguard_records VALUES ('2017-01-04 10:12:46.56757+00', '2065-12-23 10:12:46.56757+00', '2075-12-21 10:13:01.564455+00', 1, '\xdf936d440d8732285fe9a5115fc2892b706bc154c582c16fec32abdf95bc35ba', '\xa7ba17ed66a2934e005f9d4dec6e124d18f9daac769af84335e8ae9306cd5a30', '\x634f43eb006e4946957e3dc3f3859929', '\x0461636d651b2f6775617264746573742e76312e546573742f526571756972656407756e6b6e6f776e', NULL);


--
-- Name: grpcguard_migrations grpcguard_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.grpcguard_migrations
    ADD CONSTRAINT grpcguard_migrations_pkey PRIMARY KEY (version);


--
-- Name: grpcguard_records grpcguard_records_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.grpcguard_records
    ADD CONSTRAINT grpcguard_records_pkey PRIMARY KEY (id);


--
-- Name: grpcguard_records_sweep_after; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX grpcguard_records_sweep_after ON public.grpcguard_records USING btree (sweep_after);


--
-- PostgreSQL database dump complete
--


