package retry

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/setting"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/observe"
)

// Config configures an [Interceptor]. The zero value is ready to use.
type Config struct {
	// Policy bounds and spaces out the attempts of each call. By default there
	// are at most 5, within 2 minutes. [WithPolicy] replaces it for one call.
	Policy backoff.Policy

	// Budget bounds the retries of all calls. Only retries after RATE_LIMITED and
	// KEY_IN_PROGRESS are free of it. By default the interceptor has its own.
	Budget *backoff.Budget

	// HedgeDelay, if set, is how long a unary NO_SIDE_EFFECTS call waits for a
	// reply before it sends another attempt beside the first. Set it near the
	// 95th percentile of latency. Hedges draw on Budget, and count towards
	// MaxAttempts. [WithHedgeDelay] replaces it for one call. Default off.
	HedgeDelay time.Duration

	// Methods says which methods are keyed or safe to repeat, for protos that
	// don't declare it themselves.
	Methods method.Specs

	// KeyHeader is the metadata name of the idempotency key, and must match the
	// server's. Default "idempotency-key".
	KeyHeader string

	// OnRetry, if set, is called before each wait, on the caller's goroutine.
	OnRetry func(context.Context, Event)

	// Observer, if set, is told of calls, retries, hedges and the budget. It
	// watches the budget until the Interceptor, and every option and connection
	// that uses it, has been garbage collected.
	Observer observe.Observer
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
	retrier    *backoff.Retrier
	methods    methods.Table
	keyHeader  string
	hedgeDelay time.Duration
	observer   observe.Observer
}

// New returns an Interceptor, or an error that names a bad field.
func New(cfg Config) (*Interceptor, error) {
	if cfg.Budget == nil {
		var err error
		if cfg.Budget, err = backoff.NewBudget(backoff.BudgetConfig{}); err != nil {
			return nil, fmt.Errorf("retry: %w", err)
		}
	}
	retrier, err := backoff.New(backoff.Config{Policy: cfg.Policy, Budget: cfg.Budget, OnRetry: retryHook(cfg.OnRetry, cfg.Observer)})
	if err != nil {
		return nil, fmt.Errorf("retry: %w", err)
	}
	if err := setting.Default("HedgeDelay", &cfg.HedgeDelay, 0); err != nil {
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
	i := &Interceptor{retrier: retrier, methods: table, keyHeader: keyHeader, hedgeDelay: cfg.HedgeDelay, observer: cfg.Observer}
	i.watchBudget(cfg.Budget)
	return i, nil
}

// DialOptions adds the interceptor to a connection's chains, and turns off the
// retry policy in its service config. grpc-go still resends, by itself, a call
// that it knows no server has processed.
func (i *Interceptor) DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDisableRetry(),
		grpc.WithChainUnaryInterceptor(i.unary(nil)),
		grpc.WithChainStreamInterceptor(i.stream(nil)),
	}
}

// UnaryClientInterceptor returns the interceptor for a chain of your own.
//
// It can't turn off the connection's own retry policy, under which grpc-go might
// retry an attempt that ran, and show us only a later refusal. So it forbids
// grpc-go to resend a request at all. A request that crosses a server's GOAWAY
// then fails as Unavailable, unless its method is keyed or safe. Prefer
// [Interceptor.DialOptions], which has no such cost.
func (i *Interceptor) UnaryClientInterceptor() grpc.UnaryClientInterceptor {
	return i.unary(grpc.MaxRetryRPCBufferSize(0))
}

// StreamClientInterceptor is [Interceptor.UnaryClientInterceptor] for streams.
// It retries a server stream of a safe method until the caller has a message or
// the header, and leaves every other stream alone.
func (i *Interceptor) StreamClientInterceptor() grpc.StreamClientInterceptor {
	return i.stream(grpc.MaxRetryRPCBufferSize(0))
}
