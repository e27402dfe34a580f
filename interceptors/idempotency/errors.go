package idempotency

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// refusals puts each of dedupe's errors on the wire. A delay of zero means stop.
var refusals = []struct {
	err     error
	reason  wire.Reason
	delay   time.Duration
	message string
}{
	// First, because it wraps whatever a Recovery returned.
	{dedupe.ErrOutcomeUnknown, wire.OutcomeUnknown, 0,
		"an earlier call with this idempotency key may or may not have taken effect; find out which before you send it again with a new key"},
	{dedupe.ErrReplyNotKept, wire.ReplyNotKept, 0,
		"an earlier call with this idempotency key ran, but its reply was not kept; look the result up instead of sending it again"},
	{dedupe.ErrKeyReused, wire.KeyReused, 0,
		"this idempotency key was used for a different request; send the first request again, or use a new key"},
	{dedupe.ErrInProgress, wire.KeyInProgress, 250 * time.Millisecond,
		"a call with this idempotency key is still running; retry with the same key to get its reply"},
	{dedupe.ErrStoreFull, wire.StoreFull, 5 * time.Second,
		"the server has no room for a new idempotency key, so this attempt did not run; retry later with the same key"},
	{dedupe.ErrStoreUnavailable, wire.StoreUnavailable, time.Second,
		"the server cannot check idempotency keys just now, so this attempt did not run; retry with the same key"},
}

// refusal turns an error of dedupe's into the call's answer.
func refusal(ctx context.Context, err error) error {
	for _, r := range refusals {
		switch {
		case !errors.Is(err, r.err):
		case r.delay == 0:
			return wire.Stop(ctx, r.reason, r.message)
		default:
			return wire.Hint(ctx, r.reason, r.message, wire.Spread(r.delay))
		}
	}
	return statusOf(err).Err() // The caller left, or the concurrency limit refused it.
}

// classify marks a handler's error as unknown if its status code says that the work may have happened.
func classify(err error, strict bool) error {
	if err == nil {
		return nil
	}
	switch statusOf(err).Code() {
	case codes.DeadlineExceeded, codes.Canceled:
		return dedupe.Unknown(err)
	case codes.Unavailable, codes.Internal, codes.Unknown, codes.DataLoss:
		if strict {
			return dedupe.Unknown(err)
		}
	}
	return err
}

// statusOf returns the status that grpc-go would send for a handler's error.
func statusOf(err error) *status.Status {
	if st, ok := status.FromError(unmark(err)); ok {
		return st
	}
	return status.FromContextError(err)
}

// unmark removes dedupe's marks, since grpc-go rewrites the message of a status that is wrapped.
func unmark(err error) error {
	for {
		marked, ok := err.(*dedupe.MarkedError) //nolint:errorlint // Any wrapping by the handler stays.
		if !ok {
			return err
		}
		err = marked.Err
	}
}
