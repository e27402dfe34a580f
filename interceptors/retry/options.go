package retry

import (
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding/proto"

	"github.com/grpcguard/grpcguard/backoff"
)

// WithKey gives one call its idempotency key: 1 to 255 printable ASCII
// characters, with no space at either end. It replaces a key in the outgoing
// metadata. On a stream that writes it is an error, since streams are not deduplicated.
//
// It makes any method keyed, so use it only where the server deduplicates.
// Choose a key that outlives the process, such as an order's id, if the call may
// be made again after a restart.
func WithKey(key string) grpc.CallOption { return keyOption{key: key} }

// WithPolicy replaces the whole of Config.Policy for one call: a field left
// zero takes its default. A bad policy fails the call with InvalidArgument.
func WithPolicy(policy backoff.Policy) grpc.CallOption { return &policyOption{policy: policy} }

// WithHedgeDelay replaces Config.HedgeDelay for one call, and zero turns hedging
// off. It does nothing on a method that is not a unary read. A negative delay
// fails the call with InvalidArgument.
func WithHedgeDelay(delay time.Duration) grpc.CallOption { return hedgeOption{delay: delay} }

type hedgeOption struct {
	grpc.EmptyCallOption
	delay time.Duration
}

type keyOption struct {
	grpc.EmptyCallOption
	key string
}

type policyOption struct {
	grpc.EmptyCallOption
	policy backoff.Policy
}

// settings is what a call's options ask of the interceptor itself.
type settings struct {
	key        string
	hasKey     bool
	policy     *backoff.Policy
	hedgeDelay time.Duration
	onFinish   []func(error)
}

// retrier checks the settings, and returns the retrier that they ask for.
func (s *settings) retrier(base *backoff.Retrier) (*backoff.Retrier, error) {
	if s.hedgeDelay < 0 {
		return nil, fmt.Errorf("WithHedgeDelay must not be negative, got %v", s.hedgeDelay)
	}
	if s.policy == nil {
		return base, nil
	}
	return base.WithPolicy(*s.policy)
}

func (s *settings) finish(err error) {
	for _, onFinish := range s.onFinish {
		onFinish(err)
	}
}

// takeOptions splits opts into the interceptor's settings and the options of
// each attempt. It copies, because opts may be the connection's shared defaults.
func (c *call) takeOptions(opts []grpc.CallOption, override grpc.CallOption, s *settings) {
	c.opts = c.optsArray[:0]
	for _, opt := range opts {
		switch opt := opt.(type) {
		case keyOption:
			s.key, s.hasKey = opt.key, true
		case *policyOption:
			s.policy = &opt.policy
		case hedgeOption:
			s.hedgeDelay = opt.delay
		case grpc.OnFinishCallOption: // It promises one callback a call, not one an attempt.
			s.onFinish = append(s.onFinish, opt.OnFinish)
		default:
			c.opts = append(c.opts, opt)
		}
	}
	if override != nil {
		c.opts = append(c.opts, override)
	}
}

// choosesCodec reports whether an option decides how messages are encoded.
func choosesCodec(opt grpc.CallOption) bool {
	switch opt := opt.(type) {
	case grpc.ForceCodecCallOption, grpc.ForceCodecV2CallOption, grpc.CustomCodecCallOption:
		return true
	case grpc.ContentSubtypeCallOption:
		return opt.ContentSubtype != proto.Name
	}
	return false
}
