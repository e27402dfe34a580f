package effect

import (
	"context"
	"errors"
	"sync/atomic"
)

// ErrWrote is matched, with errors.Is, by the error of a call that wrote or may have. It is
// evidence even if that call was made on a context of its own, which had no Log.
var ErrWrote = errors.New("the call wrote, or may have")

// Log counts the writes that were made for one piece of work. It is safe for concurrent use,
// and a nil Log counts nothing.
type Log struct {
	// EarlierInDoubt reports that an earlier run of the same work may have taken effect.
	// It is set before the work begins.
	EarlierInDoubt bool

	outer  *Log
	writes atomic.Int64
}

type logKey struct{}

// Watch returns a context whose writes go to a new Log, and to the Logs that ctx has already.
func Watch(ctx context.Context) (context.Context, *Log) {
	log := &Log{outer: LogOf(ctx)}
	return context.WithValue(ctx, logKey{}, log), log
}

// LogOf returns the Log of the innermost work in ctx, or nil.
func LogOf(ctx context.Context) *Log {
	log, _ := ctx.Value(logKey{}).(*Log)
	return log
}

// Write counts a write. Call it before the write is sent, since the work may end while the write is on its way.
func (l *Log) Write() { l.add(1) }

// Retract takes back one Write, on proof that it changed nothing.
func (l *Log) Retract() { l.add(-1) }

func (l *Log) add(n int64) {
	for ; l != nil; l = l.outer {
		l.writes.Add(n)
	}
}

// Judge reads the error that the work ended with. It reports whether we saw the work write, and
// what the error then says: Final, Unknown if it is in doubt, NotDone if we saw no write, or Unmarked.
func (l *Log) Judge(err error) (says Mark, wrote bool) {
	wrote = l != nil && l.writes.Load() > 0 || errors.Is(err, ErrWrote)
	switch mark := MarkOf(err); {
	case mark == Final, mark == NotDone && !wrote:
		return mark, wrote
	case inDoubt(err, !wrote):
		return Unknown, wrote
	}
	return Unmarked, wrote
}
