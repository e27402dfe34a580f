-- ?1 id, ?2 now
SELECT format, owner, fingerprint, outcome, lease_end > ?2
FROM grpcguard_records WHERE id = ?1 AND expires > ?2
