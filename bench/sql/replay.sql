SELECT reply FROM records WHERE key = $1
