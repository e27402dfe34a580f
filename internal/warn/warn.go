// Package warn logs warnings at a bounded rate, so that an outage does not also flood the log.
package warn

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"
)

// interval is the least time between two warnings with the same message.
const interval = time.Second

// Logger writes each distinct message at most once a second, and says how many it left out.
type Logger struct {
	log *slog.Logger

	mu   sync.Mutex
	last map[string]history
}

type history struct {
	at         time.Time
	suppressed int
}

// New returns a Logger that writes to log, or to slog.Default if log is nil.
func New(log *slog.Logger) *Logger {
	return &Logger{log: log, last: map[string]history{}}
}

// Warn logs message, which must be a constant: it is the key that limits the rate.
func (l *Logger) Warn(ctx context.Context, message string, attrs ...slog.Attr) {
	l.mu.Lock()
	previous := l.last[message]
	if time.Since(previous.at) < interval {
		l.last[message] = history{previous.at, previous.suppressed + 1}
		l.mu.Unlock()
		return
	}
	l.last[message] = history{at: time.Now()}
	l.mu.Unlock()

	if previous.suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", previous.suppressed))
	}
	cmp.Or(l.log, slog.Default()).LogAttrs(ctx, slog.LevelWarn, message, attrs...)
}

// Err is the attribute under which warnings carry their cause.
func Err(err error) slog.Attr { return slog.Any("error", err) }
