package main

import (
	"errors"
	"time"

	"github.com/failsafe-go/failsafe-go/ratelimiter"
	juju "github.com/juju/ratelimit"
	"golang.org/x/time/rate"

	"github.com/grpcguard/grpcguard/limiter"
)

const day = 24 * time.Hour

var errAdmitted = errors.New("a take past the limit was admitted")

func bucket() row {
	return row{
		name: "bucket", callers: allCores(),
		ours:  ourBucket(roomyLimit, true),
		peers: []side{{"x/time/rate", func(t *turn) error { return takes(t, rate.NewLimiter(plenty, plenty).Allow, true) }}},
	}
}

func bucketAdmitting() row { return bucketBesideOthers("bucket-admitting", plenty, time.Second, true) }

func bucketRefusing() row { return bucketBesideOthers("bucket-refusing", 1, day, false) }

// bucketBesideOthers gives each side so many tokens in a period.
func bucketBesideOthers(name string, tokens int, period time.Duration, admit bool) row {
	return row{
		name: name, callers: allCores(), brief: true,
		ours: ourBucket(limiter.Limit{Rate: float64(tokens) / period.Seconds(), Burst: tokens}, admit),
		peers: []side{
			{"failsafe-go", func(t *turn) error {
				return takes(t, ratelimiter.NewBursty[any](uint(tokens), period).TryAcquirePermit, admit)
			}},
			{"juju/ratelimit", func(t *turn) error {
				b := juju.NewBucketWithQuantum(period, int64(tokens), int64(tokens))
				return takes(t, func() bool { return b.TakeAvailable(1) == 1 }, admit)
			}},
		},
		beside: []side{{"a bare clock read", func(t *turn) error {
			start := time.Now()
			return takes(t, func() bool { return time.Since(start) >= 0 }, true)
		}}},
	}
}

func ourBucket(limit limiter.Limit, admit bool) func(*turn) error {
	return func(t *turn) error {
		b, err := limiter.NewBucket(limit)
		if err != nil {
			return err
		}
		return takes(t, b.Allow, admit)
	}
}

// takes makes a first take, which a full bucket admits, and times the rest, which must all go one way.
func takes(t *turn, allow func() bool, admit bool) error {
	if !allow() {
		return errRefused
	}
	wrong := errAdmitted
	if admit {
		wrong = errRefused
	}
	_, err := t.throughput(unlimited, func(_, _ int) error {
		if allow() != admit {
			return wrong
		}
		return nil
	})
	return err
}
