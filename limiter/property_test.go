package limiter

import (
	"math"
	"math/big"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/grpcguard/grpcguard/internal/testkit/proptest"
)

// plainBucket is the textbook token bucket, in fractions that never round.
type plainBucket struct {
	perNano, burst, tokens *big.Rat
	now                    time.Duration
}

func whole[N int | time.Duration](n N) *big.Rat { return big.NewRat(int64(n), 1) }

func (p *plainBucket) advance(d time.Duration) {
	p.now += d
	if p.tokens.Add(p.tokens, new(big.Rat).Mul(p.perNano, whole(d))).Cmp(p.burst) > 0 {
		p.tokens.Set(p.burst)
	}
}

// due returns the nanoseconds until n tokens are there, which are negative if they are already.
func (p *plainBucket) due(n int) float64 {
	missing := new(big.Rat).Sub(whole(n), p.tokens)
	nanos, _ := missing.Quo(missing, p.perNano).Float64()
	return nanos
}

// compareTakes aims most takes within a nanosecond of when their tokens arrive.
// The bucket may disagree with the model only about a take that is nearer to that than slack.
func compareTakes(t *rapid.T, rate float64, perNano *big.Rat, slack func(now time.Duration) float64) {
	burst := rapid.IntRange(1, 100).Draw(t, "burst")
	bucket := must(NewBucket(Limit{Rate: rate, Burst: burst}))
	model := plainBucket{perNano: perNano, burst: whole(burst), tokens: whole(burst)}
	for range 50 {
		n := rapid.IntRange(1, burst).Draw(t, "n")
		wait := time.Duration(math.Ceil(model.due(n))) + time.Duration(rapid.IntRange(-1, 1).Draw(t, "miss"))
		if rapid.IntRange(0, 3).Draw(t, "aim") == 3 {
			wait = time.Duration(rapid.Float64Range(0, 2).Draw(t, "refills") * float64(burst) / rate * 1e9)
		}
		model.advance(max(wait, 0))

		admitted, due := must(bucket.AllowAt(model.now, n)), model.due(n)
		if admitted != (due <= 0) && math.Abs(due) >= slack(model.now) {
			t.Fatalf("at %d ns a take of %d got %t, and the model holds %s", model.now, n, admitted, model.tokens.FloatString(12))
		}
		if admitted {
			model.tokens.Sub(model.tokens, whole(n))
		}
	}
}

func TestBucketEqualsThePlainModelAtRoundRates(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		tokens := rapid.Int64Range(1, maxTicksPerNano).Draw(t, "tokens")
		nanos := rapid.Int64Range(tokens, int64(10*time.Minute)).Draw(t, "in nanoseconds")
		compareTakes(t, 1e9*float64(tokens)/float64(nanos), big.NewRat(tokens, nanos), func(time.Duration) float64 { return 0 })
	})
}

func TestBucketIsWithinANanosecondOfThePlainModelAtAnyRate(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		rate := rapid.Float64Range(minRate, maxRate).Draw(t, "rate")
		perNano := new(big.Rat).SetFloat64(rate)
		// A float64 names a rate only to about one part in 1e15.
		compareTakes(t, rate, perNano.Quo(perNano, whole(time.Second)), func(now time.Duration) float64 { return 1 + 2e-15*float64(now) })
	})
}
