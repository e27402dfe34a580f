package retry

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
	"github.com/grpcguard/grpcguard/observe"
)

// stream returns an interceptor that adds override, if not nil, to each attempt.
func (i *Interceptor) stream(override grpc.CallOption) grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, name string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		method := i.methods.Get(name)
		if !method.Safe() || !desc.ServerStreams || desc.ClientStreams {
			return i.passThrough(ctx, &call{name: name, method: method}, desc, cc, streamer, opts)
		}
		s := &stream{interceptor: i, call: call{name: name, method: method}, turn: make(chan struct{}, 1)}
		s.newStream = func(ctx context.Context, opts []grpc.CallOption) (grpc.ClientStream, error) {
			return streamer(ctx, desc, cc, name, opts...)
		}
		s.call.takeOptions(opts, override, &s.settings)
		i.observe(ctx, observe.Called, &s.call)
		s.call.beginWrite(ctx)
		if err := s.begin(ctx); err != nil {
			return nil, err
		}
		return s, nil
	}
}

// passThrough opens a stream that is not retried. Once it is open, it counts as a write however it ends.
func (i *Interceptor) passThrough(ctx context.Context, c *call, desc *grpc.StreamDesc, cc *grpc.ClientConn, streamer grpc.Streamer, opts []grpc.CallOption) (_ grpc.ClientStream, err error) {
	if c.method.Writes() && !c.method.Safe() {
		if ctx, err = c.attachStreamKey(ctx, i.keyHeader, opts); err != nil {
			return nil, badKey(err)
		}
	}
	writes := c.beginWrite(ctx)
	stream, err := streamer(ctx, desc, cc, c.name, opts...)
	if err != nil {
		writes.Retract()
	}
	return stream, err
}

// stream is a server stream of a safe method. It has no goroutine: whichever of
// its methods meets a failure makes the next attempt.
type stream struct {
	interceptor *Interceptor
	call        call
	newStream   func(context.Context, []grpc.CallOption) (grpc.ClientStream, error)
	ctx         context.Context // ends with the call
	cancel      context.CancelFunc
	current     atomic.Pointer[streamAttempt]

	// turn is held to send, to replace current and to end the call, but never
	// while waiting for a message. It guards the fields below.
	turn         chan struct{}
	settings     settings
	retrier      *backoff.Retrier
	loop         backoff.Call
	request      any // a copy, or nil if none was sent or it can't be copied
	sent, closed bool
	err          error // how the call ended: io.EOF or an *Error
}

func (s *stream) lock() { s.turn <- struct{}{} }

// unlock runs the OnFinish callbacks of a call that has ended, outside the turn,
// since they may use the stream.
func (s *stream) unlock() {
	var due settings
	err := s.err
	if err != nil {
		due, s.settings = s.settings, settings{}
	}
	<-s.turn
	if succeeded(err) {
		err = nil
	}
	due.finish(err)
}

func (s *stream) begin(ctx context.Context) (err error) {
	s.lock()
	defer s.unlock()
	if s.retrier, err = s.settings.retrier(s.interceptor.retrier); err != nil {
		s.err = badOption(err)
	} else if s.loop, err = s.retrier.Begin(ctx); err != nil {
		s.err = s.interceptor.failed(ctx, &s.call, err)
	} else {
		s.ctx, s.cancel = context.WithCancel(ctx)
		s.retry(s.open(), false)
	}
	return s.err
}

// open starts an attempt, and repeats on it what the caller has sent so far.
func (s *stream) open() error {
	ctx, cancel := context.WithCancel(s.ctx)
	a := &streamAttempt{cancel: cancel, timeout: s.retrier.Policy().AttemptTimeout}
	awaited := len(s.settings.onFinish) > 0
	opts := append(isolated(s.call.opts), grpc.OnFinish(func(err error) { s.attemptEnded(a, err, awaited) }))
	a.err = a.timed(func() error {
		opened, err := s.newStream(ctx, opts)
		if err != nil {
			return err
		}
		a.stream = opened
		if s.sent {
			err = sendError(opened.SendMsg(s.request))
		}
		if s.closed && err == nil {
			err = sendError(opened.CloseSend())
		}
		return err
	})
	err := a.err // Read first: once a is current, a reader may write it.
	s.current.Store(a)
	return err
}

func succeeded(err error) bool {
	return err == io.EOF //nolint:errorlint // Only a bare io.EOF is a stream's success.
}

// sendError drops io.EOF, which only says that RecvMsg has the status.
func sendError(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// attemptEnded serves a caller that abandons the stream by ending its context or
// closing its connection, and so never reads the status.
func (s *stream) attemptEnded(a *streamAttempt, err error, awaited bool) {
	a.over.Store(true)
	if errors.Is(err, grpc.ErrClientConnClosing) { //nolint:staticcheck // Its code alone is also a timed-out attempt's.
		s.cancel()
	}
	if awaited {
		context.AfterFunc(s.ctx, func() {
			_ = s.ended(a, status.FromContextError(s.ctx.Err()).Err()) // It goes to the callbacks.
		})
	}
}

// ended takes the error of attempt a. It returns nil once another attempt is
// current, and otherwise how the call ended.
func (s *stream) ended(a *streamAttempt, err error) error {
	s.lock()
	defer s.unlock()
	switch {
	case s.err != nil || s.current.Load() != a:
	case succeeded(err):
		s.end(a.close(), io.EOF)
	default:
		s.retry(err, s.sent && s.request == nil)
	}
	return s.err
}

// retry replaces the current attempt, which failed with err, until one opens or
// the call ends. If last is set, the attempt can't be repeated.
func (s *stream) retry(err error, last bool) {
	for ; err != nil; err = s.open() {
		a := s.current.Load()
		state := a.settle(discarded)
		if state == expired {
			err = errAttemptTimeout
		}
		report := a.close()
		failure := s.call.judge(s.ctx, report, err)
		if state == committed || last {
			failure.retryable = false
		}
		if err := s.loop.Retry(s.ctx, failure); err != nil {
			s.end(report, s.interceptor.failed(s.ctx, &s.call, err))
			return
		}
	}
}

func (s *stream) end(r *report, err error) {
	s.err, s.request = err, nil
	r.deliver(s.call.opts)
	s.cancel()
}

func (s *stream) SendMsg(m any) error {
	s.lock()
	defer s.unlock()
	if s.err != nil {
		return nil // As in grpc-go, RecvMsg has the status.
	}
	if !s.sent {
		if request, err := protomsg.Clone(m); err == nil {
			s.request = request
		}
	}
	s.sent = true
	// What fails here is the request itself, such as its size.
	s.retry(sendError(s.current.Load().stream.SendMsg(m)), true)
	return s.err
}

func (s *stream) CloseSend() error {
	s.lock()
	defer s.unlock()
	if s.err != nil {
		return nil
	}
	s.closed = true
	return s.current.Load().stream.CloseSend()
}

func (s *stream) RecvMsg(m any) error {
	return s.read(func(a *streamAttempt) error { return a.receive(m) })
}

// Header commits the attempt whose header it returns, so that the header and the
// messages come from one RPC. As in grpc-go, it leaves any error to RecvMsg.
func (s *stream) Header() (metadata.MD, error) {
	_ = s.read(func(a *streamAttempt) error {
		if a.header() != nil {
			return nil
		}
		return a.receive(&emptypb.Empty{}) // With no header there is no message to lose.
	})
	return s.current.Load().header(), nil
}

// read runs step on each attempt, until it succeeds or the call ends.
func (s *stream) read(step func(*streamAttempt) error) error {
	for {
		a := s.current.Load()
		err := a.await(func() error { return step(a) })
		if err == nil {
			return nil
		}
		if err := s.ended(a, err); err != nil {
			return err
		}
	}
}

func (s *stream) Trailer() metadata.MD {
	if a := s.current.Load(); a.stream != nil {
		return a.stream.Trailer()
	}
	return nil
}

// Context outlives failed attempts. It holds the peer once an attempt is committed.
func (s *stream) Context() context.Context {
	if a := s.current.Load(); a.state.Load() == committed {
		return a.stream.Context()
	}
	return s.ctx
}
