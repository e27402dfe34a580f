package idempotency

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
	"github.com/grpcguard/grpcguard/interceptors/method"
)

// Config tunes an Interceptor. The zero value is safe.
type Config struct {
	// Dedupe holds the TTL, the lease and the other limits of the protocol, and the logger.
	Dedupe dedupe.Config
	// Methods declares methods whose protos do not.
	Methods method.Specs
	// Recover holds a Recovery for each method that has one, by full name.
	Recover Recoveries
	// KeyHeader is the request header that carries the key. The default is "idempotency-key".
	KeyHeader string
}

// Recoveries maps a method's full name, such as "/payment.v1.PaymentService/Charge", to its Recovery.
type Recoveries map[string]Recovery

// Recovery finds out how a call with an unknown outcome ended. Make one with Recover.
type Recovery struct {
	request, reply protoreflect.FullName
	handler        func(ctx context.Context, req any) (any, error)
}

// Recover makes a Recovery of fn, which has the signature of the method's handler. Generated
// messages of both protobuf APIs are a protoadapt.MessageV1.
//
// One duplicate runs fn, under a new lease, when the outcome of its key is unknown. It looks
// at the real world, usually by dedupe.DerivedKey, and returns
//   - the reply, or an error marked with dedupe.Final, if the work was done;
//   - dedupe.ErrNotDone if it was not done and no longer can be: the handler then runs;
//   - any other error if it cannot tell: the duplicate gets OUTCOME_UNKNOWN.
//
// Headers and trailers that fn sets are stored and sent only in the first case.
func Recover[Req, Reply protoadapt.MessageV1](fn func(ctx context.Context, req Req) (Reply, error)) Recovery {
	if fn == nil {
		return Recovery{}
	}
	var (
		req   Req
		reply Reply
	)
	return Recovery{
		request: protomsg.Name(req),
		reply:   protomsg.Name(reply),
		handler: func(ctx context.Context, req any) (any, error) {
			typed, ok := req.(Req)
			if !ok {
				return nil, fmt.Errorf("the request is a %T, not a %T", req, typed)
			}
			reply, err := fn(ctx, typed)
			if err == nil && protomsg.IsNil(reply) {
				return nil, errors.New("it returned neither a reply nor an error")
			}
			return reply, err
		},
	}
}

func (r Recoveries) resolve(table methods.Table) (map[*methods.Method]Recovery, error) {
	resolved := map[*methods.Method]Recovery{}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		m, err := table.Find(name)
		if err != nil {
			return nil, err
		}
		recovery, request, reply := r[name], m.Descriptor.Input().FullName(), m.Descriptor.Output().FullName()
		switch {
		case resolved[m].handler != nil:
			return nil, fmt.Errorf("%s is listed twice", m.Name)
		case recovery.handler == nil:
			return nil, fmt.Errorf("%s has no function; make its Recovery with Recover", m.Name)
		case m.Streams() || m.Reads():
			return nil, fmt.Errorf("%s is a stream or has no side effects, so it is not deduplicated", m.Name)
		case !m.Takes(recovery.request) || !m.Returns(recovery.reply):
			return nil, fmt.Errorf("%s takes %s and returns %s, but its function takes %s and returns %s",
				m.Name, request, reply, recovery.request, recovery.reply)
		}
		resolved[m] = recovery
	}
	return resolved, nil
}
