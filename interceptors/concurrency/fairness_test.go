package concurrency_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/interceptors/method"
)

// These tests overload a server that can serve 40 calls a second.
const (
	overloadWorkers = 4
	overloadWork    = 100 * time.Millisecond
	overloadLasts   = 10 * time.Second
)

func TestLoudCallerIsShedAndAQuietOneServed(t *testing.T) {
	for _, cfg := range []concurrency.Config{{MaxInFlight: overloadWorkers}, {Adaptive: true}} {
		synctest.Test(t, func(t *testing.T) {
			s := serveTenants(t, interceptors.ServerConfig{Concurrency: cfg}, bottleneck(read, overloadWorkers, overloadWork))
			loud := s.offer(from(t, "loud"), read, 320, overloadLasts)
			time.Sleep(overloadLasts / 2) // An adaptive limit can share only a bottleneck that it has found.
			quiet := s.offer(from(t, "quiet"), read, 4, overloadLasts/2)
			if loud, quiet := loud(), quiet(); loud > 0.2 || quiet < 0.99 {
				t.Errorf("Adaptive %v: %.2f of the loud calls were served, and %.2f of the quiet", cfg.Adaptive, loud, quiet)
			}
		})
	}
}

func TestFloodOfOneMethodSparesTheCallersOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveTenants(t, interceptors.ServerConfig{Concurrency: concurrency.Config{MaxInFlight: overloadWorkers}}, sleeps(overloadWork))
		flood, other := s.offer(from(t, "a"), costly, 320, overloadLasts), s.offer(from(t, "a"), read, 4, overloadLasts)
		if flood, other := flood(), other(); flood > 0.2 || other < 0.99 {
			t.Errorf("%.2f of the flood was served, and %.2f of the other method's calls", flood, other)
		}
	})
}

// The important calls ask for more than an equal share, so fairness alone would not serve them.
func TestHigherPriorityIsServedFirst(t *testing.T) {
	limit := concurrency.Config{MaxInFlight: overloadWorkers, PriorityOf: byAccount}
	for name, test := range map[string]struct {
		methods       method.Specs
		account       string
		lesserHeaders []string
	}{
		"by the method":   {methods: method.Specs{read: {Priority: method.PriorityHigh}}, account: "a"},
		"by the function": {account: "vip"},
		"by the header":   {account: "a", lesserHeaders: []string{priorityHeader, "low"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := serveTenants(t, interceptors.ServerConfig{Methods: test.methods, Concurrency: limit}, sleeps(overloadWork))
				lesser := s.offer(from(t, "b", test.lesserHeaders...), write, 200, overloadLasts)
				important := s.offer(from(t, test.account), read, 32, overloadLasts)
				if lesser, important := lesser(), important(); lesser == 0 || important < 0.99 {
					t.Errorf("%.2f of the important calls were served, and %.2f of the others", important, lesser)
				}
			})
		})
	}
}

func TestMaxWaitCoversAllTheStages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := sleeps(5 * time.Second)
		s := serveTenants(t, interceptors.ServerConfig{Concurrency: concurrency.Config{Adaptive: true, MaxInFlight: 1, MaxWait: time.Second}}, service)
		running := s.start(from(t, "a"), read)
		ahead := s.start(from(t, "b"), write) // It holds its pool while it waits for the server.
		time.Sleep(time.Second / 2)
		start := time.Now()
		if err := s.call(from(t, "c"), write); err == nil || time.Since(start) > time.Second {
			t.Errorf("got %v after %v, want a refusal within MaxWait", err, time.Since(start))
		}
		if ahead() == nil || running() != nil {
			t.Errorf("the call ahead got %v, and the running one %v", ahead(), running())
		}
	})
}
