package dedupe

import "errors"

// Do returns these, perhaps wrapped, when it did not run the work.
var (
	// ErrInProgress means that the work is still running under this key. Try again.
	// Work that fails because it has lost its lease gets it too, with ErrNotOwner.
	ErrInProgress = errors.New("dedupe: the work under this key is still in progress")
	// ErrKeyReused means that the key belongs to a request with another fingerprint.
	ErrKeyReused = errors.New("dedupe: the key was used for a different request")
	// ErrReplyNotKept means that the work succeeded earlier, but its result was too large or could not be encoded.
	ErrReplyNotKept = errors.New("dedupe: the work is done, but its result was not kept")
	// ErrOutcomeUnknown means that the work may have happened, and nothing says whether it did.
	ErrOutcomeUnknown = Unknown(errors.New("dedupe: the outcome of the work under this key is unknown"))
	// ErrStoreUnavailable wraps a store's failure, or a record that cannot be read. Try again.
	ErrStoreUnavailable = errors.New("dedupe: the store is unavailable")
	// ErrStoreFull means that the store has no room for a new key. Try again.
	ErrStoreFull = errors.New("dedupe: the store is full")
)

var (
	// ErrNotDone is how Call.Recover says that the work did not happen, and no longer can.
	ErrNotDone = errors.New("dedupe: the work was not done")
	// ErrNotOwner means that a lease's record is gone or has another owner, or that the
	// lease is about to end. It is the cause with which such work is cancelled.
	ErrNotOwner = errors.New("dedupe: the lease on the key is lost")
	// ErrNoKey means that the context does not belong to work that Do is running.
	ErrNoKey = errors.New("dedupe: the work is not running under an idempotency key")

	errClosed = errors.New("the Deduper is closed")
)

// Final marks the work's error as its outcome: it is stored and replayed like a result,
// where a plain error frees the key. Do replays the error's text, and the idempotency
// interceptor its whole status. Final(nil) is nil.
func Final(err error) error { return mark(err, true) }

// Unknown marks the work's error as one after which the work may have happened all the
// same, so the key is not freed. Unknown(nil) is nil.
func Unknown(err error) error { return mark(err, false) }

// MarkedError is an error that Final or Unknown marked. The outermost mark counts.
type MarkedError struct {
	Err error
	// Final is true for Final, and false for Unknown.
	Final bool
}

func (e *MarkedError) Error() string { return e.Err.Error() }
func (e *MarkedError) Unwrap() error { return e.Err }

// InDoubt reports whether the mark is Unknown.
func (e *MarkedError) InDoubt() bool { return !e.Final }

func mark(err error, final bool) error {
	if err == nil {
		return nil
	}
	return &MarkedError{Err: err, Final: final}
}

func isFinal(err error) bool {
	marked, ok := errors.AsType[*MarkedError](err)
	return ok && marked.Final
}
