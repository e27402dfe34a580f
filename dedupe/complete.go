package dedupe

import (
	"context"
	"errors"
	"fmt"
)

// CompleteWith is for stores that let work complete its record inside its own transaction,
// as pgstore.Commit does. It encodes result and calls commit, which must do what
// Store.Complete does, but return nil only if it has itself made the record done.
//
// Duplicates then get this result, whatever the work goes on to return. Outside of
// deduplicated work, CompleteWith returns ErrNoKey.
func CompleteWith[T any](ctx context.Context, result T, commit func(lease Lease, outcome []byte) error) error {
	f, err := flightOf(ctx)
	if err != nil {
		return err
	}
	var outcome []byte
	switch codec := f.codec.(type) {
	case Codec[T]:
		outcome = encode(f, nil, codec, result, nil)
	case interface{ ReplyCodec() Codec[any] }: // The interceptor's, which adds a reply's metadata.
		outcome = encode(f, nil, codec.ReplyCodec(), any(result), nil)
	default:
		return fmt.Errorf("dedupe: the work's result is not a %T", result)
	}

	switch err = commit(f.lease(), outcome); {
	case err == nil:
		f.committed.Store(true)
	case errors.Is(err, ErrNotOwner):
		f.disown()
	}
	return err
}
