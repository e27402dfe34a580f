-- ?1 id, ?2 owner, ?3 now
DELETE FROM grpcguard_records
WHERE id = ?1 AND owner = ?2 AND expires > ?3 AND outcome IS NULL
