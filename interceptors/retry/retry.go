package retry

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/effect"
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

	// Methods declares methods whose protos don't.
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
	retrier, err := backoff.New(backoff.Config{Policy: cfg.Policy, Budget: cfg.Budget, OnRetry: retryHook(cfg.OnRetry, cfg.Observer)})
	if err != nil {
		return nil, fmt.Errorf("retry: %w", err)
	}
	if cfg.HedgeDelay < 0 {
		return nil, fmt.Errorf("retry: Config.HedgeDelay must not be negative, got %v", cfg.HedgeDelay)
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
	i.watchBudget()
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
// A retry policy beneath it could hide an attempt that ran behind one that was
// refused, so it forbids grpc-go to resend a request. That includes a request
// that crossed a server's GOAWAY, which then fails as Unavailable unless its
// method is keyed or safe. Prefer [Interceptor.DialOptions], which has no such cost.
func (i *Interceptor) UnaryClientInterceptor() grpc.UnaryClientInterceptor {
	return i.unary(grpc.MaxRetryRPCBufferSize(0))
}

// StreamClientInterceptor is [Interceptor.UnaryClientInterceptor] for streams.
// It retries a server stream of a safe method until the caller has a message or
// the header, and leaves every other stream alone.
func (i *Interceptor) StreamClientInterceptor() grpc.StreamClientInterceptor {
	return i.stream(grpc.MaxRetryRPCBufferSize(0))
}

// unary returns an interceptor that adds override, if not nil, to each attempt.
func (i *Interceptor) unary(override grpc.CallOption) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, name string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		c, s := &call{name: name, method: i.methods.Get(name)}, settings{hedgeDelay: i.hedgeDelay}
		c.takeOptions(opts, override, &s)
		i.observe(ctx, observe.Called, c)
		err := i.invoke(ctx, c, &s, req, reply, target{cc, invoker})
		s.finish(err)
		return err
	}
}

// target is the rest of a unary call's chain.
type target struct {
	cc      *grpc.ClientConn
	invoker grpc.UnaryInvoker
}

func (i *Interceptor) invoke(ctx context.Context, c *call, s *settings, req, reply any, to target) error {
	retrier, err := s.retrier(i.retrier)
	if err != nil {
		return badOption(err)
	}
	if ctx, req, err = c.attachKey(ctx, req, i.keyHeader, s); err != nil {
		return badKey(err)
	}
	if c.key != "" && !slices.ContainsFunc(c.opts, choosesCodec) {
		// A server takes the fields that it does not know as raw bytes, so a map among them must keep its order.
		c.opts = append(c.opts, protomsg.StableBytes())
	}
	writes := c.beginWrite(ctx)
	if s.hedgeDelay > 0 && c.mayHedge(req, reply) {
		err = i.hedge(ctx, c, retrier, s.hedgeDelay, req, reply, to)
	} else {
		err = c.inTurn(ctx, retrier, req, reply, to)
	}
	if err == nil {
		return nil
	}
	failure := i.failed(ctx, c, err)
	if !failure.Is(effect.ErrWrote) {
		writes.Retract()
	}
	return failure
}

// beginWrite tells the guarded handler that makes the call, if there is one, of a write.
func (c *call) beginWrite(ctx context.Context) *effect.Log {
	if !c.method.Writes() {
		return nil
	}
	writes := effect.LogOf(ctx)
	writes.Write()
	return writes
}

// inTurn makes one attempt at a time, so they share the caller's reply and options.
func (c *call) inTurn(ctx context.Context, retrier *backoff.Retrier, req, reply any, to target) error {
	opts := c.report.collect(c.opts)
	_, err := backoff.Do(ctx, retrier, func(ctx context.Context, attempt int) (struct{}, error) {
		if attempt > 1 {
			// grpc-go would leave these stale after an attempt that opens no stream.
			c.report = report{}
			c.report.deliver(c.opts)
		}
		if err := to.invoker(ctx, c.name, req, reply, to.cc, opts...); err != nil {
			return struct{}{}, c.judge(ctx, &c.report, err)
		}
		return struct{}{}, nil
	})
	return err
}
