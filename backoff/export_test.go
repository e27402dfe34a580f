package backoff

// Deposit and Withdraw let the tests drive a budget without making calls.

func (b *Budget) Deposit()       { b.deposit() }
func (b *Budget) Withdraw() bool { return b.withdraw() }
