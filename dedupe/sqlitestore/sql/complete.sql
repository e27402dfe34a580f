-- ?1 id, ?2 owner, ?3 now, ?4 TTL, ?5 outcome
UPDATE grpcguard_records SET expires = ?3 + ?4, key = NULL, outcome = ?5
WHERE id = ?1 AND owner = ?2 AND expires > ?3 AND outcome IS NULL
