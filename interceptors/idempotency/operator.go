package idempotency

import (
	"context"

	"google.golang.org/protobuf/protoadapt"

	"github.com/grpcguard/grpcguard/dedupe"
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
	entry, err := i.guard.Lookup(ctx, key)
	return Entry(entry), err
}

// Resolve stores the true reply of an unknown key, which retries then get as a replay. The
// reply must have the method's type. For run and the other errors, see [dedupe.Deduper.Resolve].
func (i *Interceptor) Resolve(ctx context.Context, key dedupe.Key, reply protoadapt.MessageV1, run ...dedupe.Token) error {
	return i.guard.Resolve(ctx, key, reply, run...)
}

// ResolveError is Resolve for a call whose true outcome is an error. Retries get its status.
func (i *Interceptor) ResolveError(ctx context.Context, key dedupe.Key, final error, run ...dedupe.Token) error {
	return i.guard.ResolveError(ctx, key, final, run...)
}

// Deduper gives an operator the calls that list and forget unknown keys.
// A key's Method is the RPC's full name, with its leading slash.
func (i *Interceptor) Deduper() *dedupe.Deduper { return i.guard.Deduper() }
