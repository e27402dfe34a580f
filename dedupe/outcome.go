package dedupe

import (
	"context"
	"errors"
	"fmt"
	"sync"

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

// encode returns the outcome to store for a flight's result or final error.
func encode[T any](f *flight, dst []byte, codec Codec[T], value T, final error) (outcome []byte) {
	var err error
	if final != nil {
		outcome = append(append(dst, kindError), final.Error()...)
	} else {
		outcome, err = codec.Append(append(dst, kindResult), value)
	}
	if size, limit := len(outcome)-1, f.d.cfg.MaxReplyBytes; err == nil && size > limit {
		err = fmt.Errorf("it takes %d bytes, and Config.MaxReplyBytes is %d", size, limit)
	}
	if err != nil {
		f.d.log.Warn(f, "dedupe: a result was not kept", warn.Err(err))
		return outcomeNotKept
	}
	return outcome
}

// buffer is room for an outcome, which is used again once nothing refers to that outcome.
type buffer struct{ empty []byte }

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// recycle keeps the room that outcome took, if b is not nil.
func (b *buffer) recycle(outcome []byte) {
	const largest = 64 << 10
	if b != nil && replayable(outcome) && cap(outcome) <= largest {
		b.empty = outcome[:0]
		buffers.Put(b)
	}
}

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
