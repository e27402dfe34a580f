package dedupe

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/observe"
)

// reasons are the wire's names for the errors of a call that did not run its work.
var reasons = []struct {
	err  error
	name string
}{
	{ErrOutcomeUnknown, "OUTCOME_UNKNOWN"}, // First, because it wraps whatever Recover returned.
	{ErrReplyNotKept, "REPLY_NOT_KEPT"},
	{ErrKeyReused, "KEY_REUSED"},
	{ErrInProgress, "KEY_IN_PROGRESS"},
	{ErrOverloaded, "OVERLOADED"},
	{ErrStoreFull, "STORE_FULL"},
	{ErrStoreUnavailable, "STORE_UNAVAILABLE"},
}

func (a *attempt) observe(ctx context.Context, event observe.Event) {
	if observer := a.d.cfg.Observer; observer != nil {
		event.Method = a.key.Method
		observer.Observe(ctx, event)
	}
}

// refused reports why the call got no result, and returns err.
func (a *attempt) refused(ctx context.Context, err error) error {
	if a.d.cfg.Observer == nil {
		return err
	}
	for _, reason := range reasons {
		if errors.Is(err, reason.err) {
			a.observe(ctx, observe.Event{Kind: observe.Refused, Detail: reason.name})
			break
		}
	}
	return err
}

// warn logs a warning with its cause. It names the record by its id, and not by the caller's name or key.
func (a *attempt) warn(ctx context.Context, message string, cause error) {
	a.d.log.Warn(ctx, message, warn.Err(cause), slog.String("method", a.key.Method), slog.String("record", fmt.Sprintf("%x", a.id)))
}
