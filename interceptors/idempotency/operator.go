package idempotency

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/protoadapt"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
)

// Entry is what Lookup knows of a key.
type Entry struct {
	State dedupe.State
	// Run names the key's latest run, for Resolve, ResolveError and Forget.
	Run dedupe.Token
	// Reply is the stored reply of a key that is done. It is a dynamicpb.Message if its Go type is not registered.
	Reply protoadapt.MessageV1
	// Err stands in its place: the stored status, or dedupe.ErrReplyNotKept.
	Err error
}

// Lookup returns the state of a key, and its stored reply or error if it is done.
func (i *Interceptor) Lookup(ctx context.Context, key dedupe.Key) (Entry, error) {
	key, answers := i.codecFor(key)
	stored, err := i.deduper.Lookup(ctx, key)
	entry := Entry{State: stored.State, Run: stored.Run, Err: stored.Err}
	if err != nil || stored.State != dedupe.StateDone || stored.Err != nil {
		return entry, err
	}
	a, err := answers.Decode(stored.Result)
	if err != nil {
		entry.Err = fmt.Errorf("%w: the stored one cannot be decoded: %w", dedupe.ErrReplyNotKept, err)
		return entry, nil
	}
	entry.Reply, _ = a.reply.(protoadapt.MessageV1)
	entry.Err = a.final.Err()
	return entry, nil
}

// Resolve stores the true reply of an unknown key, which retries then get as a replay. The
// reply must have the method's type. For run and the other errors, see [dedupe.Deduper.Resolve].
func (i *Interceptor) Resolve(ctx context.Context, key dedupe.Key, reply protoadapt.MessageV1, run ...dedupe.Token) error {
	key, answers := i.codecFor(key)
	switch m := answers.method; {
	case protomsg.IsNil(reply):
		return errors.New("idempotency: the reply is nil")
	case m.Descriptor != nil && !m.Returns(protomsg.Name(reply)):
		return fmt.Errorf("idempotency: %s returns %s, not %s", m.Name, answers.declaredReply(), protomsg.Name(reply))
	}
	return i.resolve(ctx, key, answers, answer{reply: reply}, run)
}

// ResolveError is Resolve for a call whose true outcome is an error. Retries get its status.
func (i *Interceptor) ResolveError(ctx context.Context, key dedupe.Key, final error, run ...dedupe.Token) error {
	if final == nil {
		return errors.New("idempotency: the error to store is nil")
	}
	key, answers := i.codecFor(key)
	return i.resolve(ctx, key, answers, answer{final: statusOf(final)}, run)
}

func (i *Interceptor) resolve(ctx context.Context, key dedupe.Key, answers codec, a answer, run []dedupe.Token) error {
	encoded, err := answers.Append(nil, a)
	if err != nil {
		return fmt.Errorf("idempotency: %w", err)
	}
	return i.deduper.Resolve(ctx, key, dedupe.Outcome{Result: encoded}, run...)
}

// codecFor also gives the key's method the leading slash that people leave out.
func (i *Interceptor) codecFor(key dedupe.Key) (dedupe.Key, codec) {
	key.Method = "/" + strings.TrimPrefix(strings.TrimSpace(key.Method), "/")
	return key, codec{method: i.methods.Get(key.Method), fullMethod: key.Method}
}
