-- ?1 id
DELETE FROM grpcguard_records WHERE id = ?1
