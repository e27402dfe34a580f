-- ?1 now, ?2 the most rows to delete
DELETE FROM grpcguard_records
WHERE seq IN (SELECT seq FROM grpcguard_records WHERE expires <= ?1 ORDER BY expires LIMIT ?2)
