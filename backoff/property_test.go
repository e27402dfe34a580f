package backoff_test

import (
	"math"
	"math/big"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/internal/testkit/proptest"
)

func TestDelayStaysWithinItsBounds(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		base := rapid.Int64Min(1).Draw(t, "base")
		most := rapid.Int64Min(base).Draw(t, "max")
		random := rapid.OneOf(rapid.Float64Range(0, 1), rapid.Float64(), rapid.Just(math.NaN())).Draw(t, "random")
		jittered := backoff.Policy{BaseDelay: time.Duration(base), MaxDelay: time.Duration(most), Rand: func() float64 { return random }}
		plain := jittered
		plain.Jitter = backoff.NoJitter

		doubled, previous := big.NewInt(base), time.Duration(0)
		for attempt := 1; attempt <= 70; attempt++ {
			want := time.Duration(most)
			if doubled.IsInt64() {
				want = min(want, time.Duration(doubled.Int64()))
			}
			doubled.Lsh(doubled, 1)
			if got := plain.Delay(attempt); got != want {
				t.Fatalf("attempt %d waits %d with no jitter, want %d", attempt, got, want)
			}
			got := jittered.Delay(attempt)
			if got < previous || got > want {
				t.Fatalf("attempt %d waits %d, want %d to %d", attempt, got, previous, want)
			}
			if share := min(max(random, 0), 1) * float64(want); math.Abs(float64(got)-share) > 1 {
				t.Fatalf("attempt %d waits %d, want %.0f", attempt, got, share)
			}
			previous = got
		}
		if late := rapid.IntMin(64).Draw(t, "late attempt"); plain.Delay(late) != plain.MaxDelay {
			t.Fatalf("attempt %d waits %d, want the maximum", late, plain.Delay(late))
		}
	})
}
