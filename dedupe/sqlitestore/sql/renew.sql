-- ?1 id, ?2 owner, ?3 now, ?4 lease, ?5 TTL
-- A lease of 0 ends the lease now, but never later than it has already ended. Otherwise a listing
-- that read the clock a moment earlier would see the lease as live, and miss the record.
UPDATE grpcguard_records SET lease_end = iif(?4 = 0, min(lease_end, ?3), ?3 + ?4), expires = ?3 + ?4 + ?5
WHERE id = ?1 AND owner = ?2 AND expires > ?3 AND outcome IS NULL
