package idempotency

import (
	"context"
	"errors"
	"time"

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
		"this idempotency key was used for a different request, which may have taken effect; find out whether it did before you use a new key"},
	{dedupe.ErrInProgress, wire.KeyInProgress, 250 * time.Millisecond,
		"a call with this idempotency key is still running; retry with the same key to get its reply"},
	{dedupe.ErrOverloaded, wire.Overloaded, time.Second,
		"the server is still busy with calls whose clients have left, so this attempt did not run; retry later with the same key"},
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
	if wire.Own(err) { // The concurrency limit refused it.
		return err
	}
	return statusOf(err).Err() // The caller left.
}
