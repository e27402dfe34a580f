package interceptors

import (
	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// ClientConfig configures [DialOptions]. The zero value is ready to use.
type ClientConfig = retry.Config

// DialOptions returns the client preset, for grpc.NewClient or grpc.Dial. It
// gives each keyed call an idempotency key and retries the unary calls and server
// streams that are safe to retry, as package retry describes. It turns off the
// retry policy in the connection's service config, so that attempts don't multiply.
//
// Interceptors chained before these options see each call once, and those after
// them see each attempt. Connections made with the same options share one retry
// budget.
func DialOptions(cfg ClientConfig) ([]grpc.DialOption, error) {
	retries, err := retry.New(cfg)
	if err != nil {
		return nil, err
	}
	return retries.DialOptions(), nil
}
