-- ?1 id, ?2 owner, ?3 now, ?4 lease, ?5 TTL, ?6 format, ?7 fingerprint, ?8 key, ?9 take over
INSERT INTO grpcguard_records (id, owner, lease_end, expires, format, fingerprint, key)
VALUES (?1, ?2, ?3 + ?4, ?3 + ?4 + ?5, ?6, ?7, ?8)
ON CONFLICT (id) DO UPDATE
SET owner = ?2, lease_end = ?3 + ?4, expires = ?3 + ?4 + ?5, format = ?6, fingerprint = ?7, key = ?8, outcome = NULL
WHERE expires <= ?3 OR (?9 AND outcome IS NULL AND lease_end <= ?3 AND fingerprint = ?7)
