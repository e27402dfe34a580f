SELECT seq, id, account, reference, card, amount_minor, currency, labels, created_us FROM charges
