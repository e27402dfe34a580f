package warn_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/internal/warn"
)

func TestEachMessageIsLoggedOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := warn.New(slog.New(slog.NewTextHandler(&out, nil)))
		for range 11 {
			log.Warn(t.Context(), "down", warn.Err(errors.New("refused")))
			time.Sleep(100 * time.Millisecond)
		}
		log.Warn(t.Context(), "full")

		var got []string
		for line := range strings.Lines(out.String()) {
			_, rest, _ := strings.Cut(line, "level=WARN msg=")
			got = append(got, rest)
		}
		if want := "down error=refused\ndown error=refused suppressed=9\nfull\n"; strings.Join(got, "") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
