// Package defaults holds what the server and the client agree on when neither is given a flag.
package defaults

const (
	// Addr is where the server listens.
	Addr = "127.0.0.1:50051"
	// Account is the only account of a server that is given none.
	Account = "demo"
	// APIKey opens Account. It is no secret, so the server accepts it on loopback only.
	APIKey = "demo-key"
)
