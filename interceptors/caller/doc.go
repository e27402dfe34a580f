// Package caller names who is calling. The name selects the caller's rate limit
// and scopes its idempotency keys, so that no caller sees another's reply.
//
// A name must come from authentication, and must stay the same between attempts:
// use an account or a service identity, never a bearer token, which a client may
// refresh while it retries.
//
// # SPIFFE
//
// go-spiffe verifies certificates in a callback, so crypto/tls records no verified
// chain and [FromCertificate] alone names nobody. If the server's credentials come
// from go-spiffe's tlsconfig, wrap them, and FromCertificate returns the SPIFFE ID:
//
//	config := tlsconfig.MTLSServerConfig(source, source, authorizer)
//	creds := caller.VerifiedCredentials(credentials.NewTLS(config),
//		func(certs []*x509.Certificate) ([][]*x509.Certificate, error) {
//			_, chains, err := x509svid.Verify(certs, source)
//			return chains, err
//		})
//
// Credentials from its grpccredentials.MTLSServerCredentials hide the certificate,
// but offer the ID that they verified. Use this [Func] in place of FromCertificate:
//
//	func(ctx context.Context) (string, error) {
//		id, ok := grpccredentials.PeerIDFromContext(ctx)
//		if !ok {
//			return "", errors.New("the peer has no SPIFFE ID")
//		}
//		return id.String(), nil
//	}
//
// Never take a name from TLSInfo.SPIFFEID or PeerCertificates. They hold whatever
// the client sent, verified or not.
package caller
