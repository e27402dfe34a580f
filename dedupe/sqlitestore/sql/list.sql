-- ?1 the last seq seen, ?2 now, ?3 the rows to read. The key is NULL unless the record is unknown.
SELECT seq, lease_end, iif(lease_end <= ?2 AND expires > ?2, key, NULL)
FROM grpcguard_records WHERE seq > ?1 ORDER BY seq LIMIT ?3
