package caller

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"google.golang.org/grpc/credentials"
)

// VerifiedCredentials lets [FromCertificate] name callers on a server whose
// certificates crypto/tls does not verify itself, such as one set up by go-spiffe.
// It wraps server credentials from credentials.NewTLS. Pass the result to grpc.Creds.
//
// After each handshake, verify gets the certificates that the client sent, leaf first.
// It must check them against roots that the server trusts and return the chains it
// found, as x509.Certificate.Verify does. They become the connection's VerifiedChains.
// If it fails or finds no chain for the leaf, the connection is closed. A client that
// sent no certificate is left to tls.Config.ClientAuth, and has no name.
//
// verify runs once for each connection, and must be safe for concurrent use. As with
// crypto/tls, a connection keeps its name after its certificate expires.
func VerifiedCredentials(creds credentials.TransportCredentials, verify func(certs []*x509.Certificate) (chains [][]*x509.Certificate, err error)) credentials.TransportCredentials {
	return &verifiedCredentials{creds, verify}
}

type verifiedCredentials struct {
	credentials.TransportCredentials
	verify func([]*x509.Certificate) ([][]*x509.Certificate, error)
}

func (c *verifiedCredentials) Clone() credentials.TransportCredentials {
	return VerifiedCredentials(c.TransportCredentials.Clone(), c.verify)
}

func (c *verifiedCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err // gRPC compares this error with ==, so it is not wrapped.
	}
	if info, err = c.withChains(info); err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	return conn, info, nil
}

func (c *verifiedCredentials) withChains(authInfo credentials.AuthInfo) (credentials.AuthInfo, error) {
	info, ok := authInfo.(credentials.TLSInfo)
	if !ok { // To go on would admit a client that verify has not seen.
		return nil, hiddenCertificate(authInfo)
	}
	certs := info.State.PeerCertificates
	if len(certs) == 0 {
		return info, nil
	}
	chains, err := c.verify(certs)
	if err != nil {
		return nil, fmt.Errorf("caller: verifying the client's certificate: %w", err)
	}
	// The handshake proves only that the client holds the key of the first certificate.
	if len(chains) == 0 || len(chains[0]) == 0 || !chains[0][0].Equal(certs[0]) {
		return nil, errors.New("caller: verify returned no chain that starts with the client's certificate")
	}
	info.State.VerifiedChains = chains
	return info, nil
}
