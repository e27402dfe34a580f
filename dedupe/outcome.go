package dedupe

import (
	"context"
	"errors"
	"fmt"

	"github.com/grpcguard/grpcguard/internal/warn"
)

// A stored outcome is one of these bytes and then its payload.
const (
	kindResult  = 'r' // The result, as the Codec wrote it.
	kindError   = 'e' // The text of a Final error.
	kindNotKept = 'n' // Nothing.
)

var outcomeNotKept = []byte{kindNotKept}

func replayable(outcome []byte) bool { return len(outcome) > 0 && outcome[0] != kindNotKept }

// encode always returns an outcome to store. The error says why it is outcomeNotKept.
func encode[T any](codec Codec[T], value T, final error, maxBytes int) (outcome []byte, err error) {
	if final != nil {
		outcome = append([]byte{kindError}, final.Error()...)
	} else if outcome, err = codec.Append(resultPrefix[:1:1], value); err != nil {
		return outcomeNotKept, err
	}
	if size := len(outcome) - 1; size > maxBytes {
		return outcomeNotKept, fmt.Errorf("it takes %d bytes, and Config.MaxReplyBytes is %d", size, maxBytes)
	}
	return outcome, nil
}

// resultPrefix has no spare capacity, so a Codec that appends to it makes the only copy.
var resultPrefix = []byte{kindResult}

func replay[T any](ctx context.Context, d *Deduper, codec Codec[T], outcome []byte) (Result[T], error) {
	err := errors.New("its kind is not known")
	if len(outcome) > 0 {
		switch kind, payload := outcome[0], outcome[1:]; kind {
		case kindNotKept:
			return Result[T]{}, ErrReplyNotKept
		case kindError:
			return Result[T]{Replayed: true}, Final(errors.New(string(payload)))
		case kindResult:
			var value T
			if value, err = codec.Decode(payload); err == nil {
				return Result[T]{Value: value, Replayed: true}, nil
			}
		}
	}
	// The work is done, so this must not look like a refusal after which it could be tried afresh.
	d.log.Warn(ctx, "dedupe: a stored result could not be decoded", warn.Err(err))
	return Result[T]{}, fmt.Errorf("%w: the stored one cannot be decoded: %w", ErrReplyNotKept, err)
}
