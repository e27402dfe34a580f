package retry

import (
	"context"
	"sync"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/internal/effect"
)

// call is what all the attempts of one call share, whether it is unary or a stream.
type call struct {
	name   string // the full method name that the caller used
	method *methods.Method
	opts   callOptions
	key    string // empty unless the call is keyed

	// mu guards the summary of the failed attempts, since hedged ones end concurrently.
	mu         sync.Mutex
	mayHaveRun bool       // some attempt lacks proof that it did not run
	effect     sideEffect // the greatest that any attempt had
}

// newCall adds override, if it is not nil, to the options of each attempt.
func (i *Interceptor) newCall(name string, opts []grpc.CallOption, override grpc.CallOption) *call {
	c := &call{name: name, method: i.methods.Get(name), opts: parseOptions(opts, i.hedgeDelay)}
	if override != nil {
		c.opts.perAttempt = append(c.opts.perAttempt, override)
	}
	return c
}

// record adds a failed attempt to the summary. A later attempt never clears what an
// earlier one may have done.
func (c *call) record(v verdict) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mayHaveRun = c.mayHaveRun || v.mayHaveRun
	c.effect = max(c.effect, v.effect)
}

// summary returns what the failed attempts, taken together, may have done.
func (c *call) summary() (mayHaveRun bool, worst sideEffect) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.mayHaveRun, c.effect
}

// beginWrite counts the call as a write of the deduplicated handler that makes it, so that
// the handler's key is not freed if the handler then fails. It returns the log in which to
// retract the write. That is nil, and still safe to use, for a read or outside such a handler.
func (c *call) beginWrite(ctx context.Context) *effect.Log {
	if !c.method.Writes() {
		return nil
	}
	writes := effect.LogOf(ctx)
	writes.Write()
	return writes
}
