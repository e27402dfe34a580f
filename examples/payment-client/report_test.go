package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/interceptors/retry"
)

func TestReport(t *testing.T) {
	orders := slices.Concat(
		[]order{{took: 34567 * time.Microsecond}},
		slices.Repeat([]order{{took: 3 * time.Millisecond}}, 4),
		slices.Repeat([]order{{took: 5 * time.Millisecond}}, 2),
		slices.Repeat([]order{{took: time.Millisecond, err: &retry.Error{Reason: "OVERLOADED"}}}, 2),
		[]order{{took: time.Second, err: &retry.Error{Reason: "OVERLOADED", MayHaveRun: true}}},
	)
	var (
		got     strings.Builder
		retries = tally{counts: map[string]int{"OVERLOADED": 4}}
	)
	if err := report(&got, orders, &retries, 2*time.Second); err == nil {
		t.Error("failed orders gave no error")
	}
	const want = `orders      7 succeeded and 3 failed in 2s
throughput  3.5 successes a second
attempts    2.00 for each success
retries     4 OVERLOADED
latency     of successes: p50 3ms, p90 34.6ms, p99 34.6ms, max 34.6ms
            < 5ms    4 ########################################
            < 10ms   2 ####################
            < 20ms   0
            < 50ms   1 ##########
outcomes    OK                 7  70.0%  charged, p50 3ms
            OVERLOADED         2  20.0%  not charged, p50 1ms
            OVERLOADED         1  10.0%  may have been charged, p50 1s
`
	if got.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", &got, want)
	}
}
