package retry

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/methods"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// Config configures an [Interceptor]. The zero value is ready to use.
type Config struct {
	// Policy bounds and spaces out the attempts of each call. By default there
	// are at most 5, within 2 minutes. [WithPolicy] replaces it for one call.
	Policy backoff.Policy

	// Budget bounds the retries of all calls. Only retries after RATE_LIMITED and
	// KEY_IN_PROGRESS are free of it. By default the interceptor has its own.
	Budget *backoff.Budget

	// Methods declares methods whose protos don't.
	Methods method.Specs

	// KeyHeader is the metadata name of the idempotency key, and must match the
	// server's. Default "idempotency-key".
	KeyHeader string

	// OnRetry, if set, is called before each wait, on the caller's goroutine.
	OnRetry func(context.Context, Event)
}

// Event describes a failed attempt that is about to be retried.
type Event struct {
	// Method is the full name, such as "/payment.v1.PaymentService/Charge".
	Method string
	// Attempt is the attempt that failed, counted from 1.
	Attempt int
	// Reason is the server's refusal, such as "RATE_LIMITED", or else the name of
	// the status code, such as "Unavailable".
	Reason string
	// Err is the attempt's error.
	Err error
	// Wait is the time until the next attempt.
	Wait time.Duration
}

// Interceptor retries calls. It is safe for concurrent use, and the connections
// that share it share its budget.
type Interceptor struct {
	retrier   *backoff.Retrier
	methods   methods.Table
	keyHeader string
}

// New returns an Interceptor, or an error that names a bad field.
func New(cfg Config) (*Interceptor, error) {
	retrier, err := backoff.New(backoff.Config{Policy: cfg.Policy, Budget: cfg.Budget, OnRetry: observe(cfg.OnRetry)})
	if err != nil {
		return nil, fmt.Errorf("retry: %w", err)
	}
	table, err := methods.Load(cfg.Methods)
	if err != nil {
		return nil, fmt.Errorf("retry: Config.Methods: %w", err)
	}
	keyHeader, err := wire.KeyHeaderName(cfg.KeyHeader)
	if err != nil {
		return nil, fmt.Errorf("retry: Config.KeyHeader: %w", err)
	}
	return &Interceptor{retrier: retrier, methods: table, keyHeader: keyHeader}, nil
}

// DialOptions adds the interceptor to a connection's chain, and turns off the
// retry policy in its service config. grpc-go still resends, by itself, a call
// that it knows no server has processed.
func (i *Interceptor) DialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithDisableRetry(), grpc.WithChainUnaryInterceptor(i.unary(nil))}
}

// UnaryClientInterceptor returns the interceptor for a chain of your own.
//
// A retry policy beneath it could hide an attempt that ran behind one that was
// refused, so it forbids grpc-go to resend a request. That includes a request
// that crossed a server's GOAWAY, which then fails as Unavailable unless its
// method is keyed or safe. Prefer [Interceptor.DialOptions], which has no such cost.
func (i *Interceptor) UnaryClientInterceptor() grpc.UnaryClientInterceptor {
	return i.unary(grpc.MaxRetryRPCBufferSize(0))
}

// unary returns an interceptor that adds override, if not nil, to each attempt.
func (i *Interceptor) unary(override grpc.CallOption) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, name string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		c := &call{name: name, method: i.methods.Get(name)}
		settings := c.takeOptions(opts, override)
		err := i.invoke(ctx, c, settings, req, func(ctx context.Context, req any) error {
			return invoker(ctx, name, req, reply, cc, c.opts...)
		})
		for _, onFinish := range settings.onFinish {
			onFinish(err)
		}
		return err
	}
}

func (i *Interceptor) invoke(ctx context.Context, c *call, s settings, req any, send func(context.Context, any) error) error {
	retrier, err := s.retrier(i.retrier)
	if err != nil {
		return rejected("", err)
	}
	if ctx, req, err = c.attachKey(ctx, req, i.keyHeader, s); err != nil {
		return rejected(wire.KeyInvalid, err)
	}
	_, err = backoff.Do(ctx, retrier, func(ctx context.Context, attempt int) (struct{}, error) {
		if attempt > 1 {
			c.forgetAttempt()
		}
		if err := send(ctx, req); err != nil {
			return struct{}{}, c.judge(ctx, err)
		}
		return struct{}{}, nil
	})
	if err != nil {
		return c.failed(err)
	}
	return nil
}
