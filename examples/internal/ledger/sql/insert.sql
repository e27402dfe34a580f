INSERT INTO charges (id, account, reference, card, amount_minor, currency, labels, created_us)
VALUES (?, ?, ?, ?, ?, ?, ?, ?)
