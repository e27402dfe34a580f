UPDATE records SET reply = $2 WHERE key = $1
