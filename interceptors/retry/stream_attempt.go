package retry

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// A streamAttempt leaves pending once, for one of the other states.
const (
	pending   int32 = iota
	committed       // the caller has seen something of it, so no other may follow
	expired         // its timeout cancelled it
	discarded       // it failed unseen
)

var errAttemptTimeout = status.Error(codes.DeadlineExceeded, "retry: the stream sent no message within the attempt timeout")

// streamAttempt is one RPC of a retried stream.
type streamAttempt struct {
	stream grpc.ClientStream // nil if it did not open
	cancel context.CancelFunc
	state  atomic.Int32
	over   atomic.Bool // grpc-go has ended the RPC, so its trailer is safe to read

	timeout time.Duration
	waited  atomic.Int64 // how much of timeout is used up

	receiving sync.Mutex // Header may need the status while RecvMsg runs
	err       error      // how the RPC ended
}

// settle moves a pending attempt to state, and returns the state that it is in.
func (a *streamAttempt) settle(state int32) int32 {
	a.state.CompareAndSwap(pending, state)
	return a.state.Load()
}

// timed runs a step that blocks, under the attempt timeout. That is a timer, as
// a deadline would reach the server and bound the whole stream. It runs only
// while the caller waits, so a late reader does not lose a healthy stream, and
// an abandoned stream holds no timer.
func (a *streamAttempt) timed(step func() error) error {
	if a.timeout > 0 {
		start := time.Now()
		timer := time.AfterFunc(a.timeout-time.Duration(a.waited.Load()), func() {
			if a.settle(expired) == expired {
				a.cancel()
			}
		})
		defer func() {
			timer.Stop()
			a.waited.Add(int64(time.Since(start)))
		}()
	}
	return step()
}

// await runs a step whose result goes to the caller, and commits the attempt if
// it succeeds. A result that comes too late for that is dropped unseen.
func (a *streamAttempt) await(step func() error) error {
	if a.state.Load() == committed {
		return step()
	}
	if err := a.timed(step); err != nil || a.settle(committed) == committed {
		return err
	}
	return errAttemptTimeout
}

func (a *streamAttempt) receive(m any) error {
	a.receiving.Lock()
	defer a.receiving.Unlock()
	if a.err == nil {
		if a.err = a.stream.RecvMsg(m); a.err != nil {
			a.over.Store(true)
		}
	}
	return a.err
}

// header returns nil if the RPC ended without one.
func (a *streamAttempt) header() metadata.MD {
	if a.stream == nil {
		return nil
	}
	header, _ := a.stream.Header() // RecvMsg has the status.
	return header
}

// close ends the RPC if it is still open, and describes it.
func (a *streamAttempt) close() *report {
	a.cancel()
	if a.stream == nil {
		return &report{rpcs: 1}
	}
	r := &report{header: a.header()}
	if a.over.Load() {
		r.trailer = a.stream.Trailer()
	}
	if p, ok := peer.FromContext(a.stream.Context()); ok {
		r.peer = *p
	}
	return r
}
