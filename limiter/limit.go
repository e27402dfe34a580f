package limiter

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/turns"
)

var (
	// ErrInvalidCost reports a cost or weight that is not positive.
	ErrInvalidCost = errors.New("limiter: cost must be positive")
	// ErrNeverFits reports a cost above the burst, or a weight above the
	// concurrency limit. Waiting does not help.
	ErrNeverFits = errors.New("limiter: cost is more than the limit can ever admit")
)

// Limit describes a token bucket. The bucket starts full and refills
// continuously, so in any span t it admits at most Burst + Rate*t.
type Limit struct {
	// Rate is the tokens added each second, from one a day (1.0/86400) to 1e9.
	Rate float64
	// Burst is the most tokens that the bucket holds, at least 1.
	Burst int
}

// Validate returns an error that names the bad field, if there is one.
func (l Limit) Validate() error {
	_, err := newMeter(l)
	return err
}

const (
	minRate = 1.0 / (24 * 60 * 60)
	maxRate = 1e9

	// maxTicksPerNano sets the finest tick, an eighth of a nanosecond.
	maxTicksPerNano = 8
	// scaleBits is the number of fraction bits in meter.scale, which is a fixed-point number.
	scaleBits = 60
	// maxClock and maxCapacity are in ticks. They are chosen so that a time plus two capacities
	// fits in a uint64. At the finest tick, the clock reaches maxClock after 36 years.
	maxClock    = 1 << 63
	maxCapacity = 1 << 61
)

// A meter is a Limit in integers. It measures time in ticks, and tokens by the ticks that it takes
// to earn them. The tick is chosen for each rate so that a token is a whole number of ticks, and
// rounding errors don't add up. At 3 tokens a second, for example, a tick is a third of a
// nanosecond and a token is 1e9 ticks.
type meter struct {
	burst    int
	token    uint64 // ticks to earn one token
	capacity uint64 // ticks to fill from empty
	scale    uint64 // ticks in a nanosecond, with scaleBits of fraction
	// lineTimeout is how many ticks a bucket stays full before its line of refused callers is
	// dropped. It is 0 unless the bucket fills so fast that its first token has not yet
	// been unclaimed for turns.NoShow.
	lineTimeout uint64
}

func newMeter(l Limit) (meter, error) {
	if inRange := l.Rate >= minRate && l.Rate <= maxRate; !inRange { // Written this way round, the test also refuses NaN.
		return meter{}, fmt.Errorf("Limit.Rate must be from one a day (1.0/86400) to 1e9 a second, not %v", l.Rate)
	}
	token, scale := tickSize(float64(time.Second) / l.Rate)
	if most := maxCapacity / token; l.Burst < 1 || uint64(l.Burst) > most {
		return meter{}, fmt.Errorf("Limit.Burst must be from 1 to %d at this rate, not %d", most, l.Burst)
	}
	m := meter{burst: l.Burst, token: token, capacity: token * uint64(l.Burst), scale: scale}
	m.lineTimeout = minus(token+m.ticks(turns.NoShow), m.capacity)
	return m, nil
}

// tickSize picks the tick for a token that takes interval nanoseconds to earn, and returns
// meter.token and meter.scale. It prefers a tick that divides both a token and a nanosecond.
func tickSize(interval float64) (token, scale uint64) {
	const floatError = 1e-15
	for perNano := uint64(1); perNano <= maxTicksPerNano; perNano++ {
		ticks := interval * float64(perNano)
		if whole := math.Round(ticks); math.Abs(ticks-whole) <= ticks*floatError {
			return uint64(whole), perNano << scaleBits
		}
	}
	// No tick divides both, so take one that divides the token. Converting a reading of the
	// clock is then off by less than a tick, which is finer than the clock itself.
	whole := math.Floor(interval * maxTicksPerNano)
	return uint64(whole), uint64(math.Ldexp(whole/interval*(1+floatError/2), scaleBits))
}

// cost converts n tokens to ticks.
func (m *meter) cost(n int) (uint64, error) {
	if err := checkCost(n, m.burst); err != nil {
		return 0, err
	}
	return uint64(n) * m.token, nil
}

// checkCost returns an error unless n is from 1 to most.
func checkCost(n, most int) error {
	switch {
	case n < 1:
		return ErrInvalidCost
	case n > most:
		return ErrNeverFits
	}
	return nil
}

// ticks converts a duration to ticks, rounding down and stopping at maxClock.
func (m *meter) ticks(d time.Duration) uint64 {
	hi, lo := bits.Mul64(uint64(max(d, 0)), m.scale)
	if hi >= maxClock>>(64-scaleBits) {
		return maxClock
	}
	return hi<<(64-scaleBits) | lo>>scaleBits
}

// since returns the ticks since epoch. It reads only the monotonic clock, which is cheaper than time.Now.
func (m *meter) since(epoch time.Time) uint64 { return m.ticks(time.Since(epoch)) }

// duration converts ticks to a duration, rounding up so that a wait is never too short.
func (m *meter) duration(ticks uint64) time.Duration {
	nanos, rest := bits.Div64(ticks>>(64-scaleBits), ticks<<scaleBits, m.scale)
	return time.Duration(min(nanos+min(rest, 1), math.MaxInt64))
}

// convert turns an amount of tokens from the ticks of old into m's, rounding down and stopping at the burst.
func (m *meter) convert(old *meter, amount uint64) uint64 {
	if amount/old.token >= uint64(m.burst) {
		return m.capacity
	}
	hi, lo := bits.Mul64(amount, m.token)
	ticks, _ := bits.Div64(hi, lo, old.token)
	return ticks
}

// carry converts a bucket's fullAt from the old meter to m, when its limit is replaced at the time
// now. The bucket keeps its tokens, up to the new burst. A full bucket stays full even if the burst
// grew, because full buckets may be forgotten, and a forgotten one comes back full.
func (m *meter) carry(old *meter, now time.Duration, fullAt uint64) uint64 {
	missing := minus(fullAt, old.ticks(now))
	if missing == 0 {
		return m.ticks(now)
	}
	return m.ticks(now) + m.capacity - m.convert(old, minus(old.capacity, missing))
}

// minus returns a-b, or 0 if b is larger.
func minus(a, b uint64) uint64 { return a - min(a, b) }
