-- ?1 id, ?2 owner, ?3 now, ?4 lease, ?5 TTL
-- Ending a lease again must not move its end: a listing that read the clock earlier would find it live.
UPDATE grpcguard_records SET lease_end = iif(?4 = 0, min(lease_end, ?3), ?3 + ?4), expires = ?3 + ?4 + ?5
WHERE id = ?1 AND owner = ?2 AND expires > ?3 AND outcome IS NULL
