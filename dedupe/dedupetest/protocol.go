package dedupetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

// protocolTests run Dedupers over the store, as replicas would.
var protocolTests = []test{
	{"a live owner outlasts its lease, and a dead one becomes unknown", func(s *suite) {
		const lease = 1500 * time.Millisecond
		owner, other := s.replica(lease), s.replica(lease)
		s.own("dead", lease, long)
		began := make(chan struct{})
		var working sync.WaitGroup
		defer working.Wait()
		working.Go(func() {
			s.wantReply(owner, s.call("live"), "slow", false, func(context.Context) (string, error) {
				close(began)
				time.Sleep(5 * time.Second)
				return "slow", nil
			})
		})
		s.awaitSignal(began)
		time.Sleep(2 * lease)

		if _, err := dedupe.Do(s.Context(), other, s.call("dead"), s.mustNotRun); !errors.Is(err, dedupe.ErrOutcomeUnknown) {
			s.Errorf("the dead owner's duplicate got %v, want ErrOutcomeUnknown", err)
		}
		s.wantReply(other, s.call("live"), "slow", true, s.mustNotRun)
	}},

	{"duplicates on two replicas share one run", func(s *suite) {
		replicas := []*dedupe.Deduper{s.replica(long), s.replica(long)}
		var (
			calls sync.WaitGroup
			runs  atomic.Int64
		)
		for i := range 20 * 6 {
			name := fmt.Sprint(i / 6)
			calls.Go(func() {
				got, err := dedupe.Do(s.Context(), replicas[i%2], s.call(name), func(context.Context) (string, error) {
					runs.Add(1)
					time.Sleep(short)
					return name, nil
				})
				if err != nil || got.Value != name {
					s.Errorf("key %s got %q, %v", name, got.Value, err)
				}
			})
		}
		calls.Wait()
		if runs.Load() != 20 {
			s.Errorf("20 keys ran %d times", runs.Load())
		}
	}},

	{"one caller recovers a dead owner's key", func(s *suite) {
		replicas := []*dedupe.Deduper{s.replica(long), s.replica(long)}
		s.own("k", short, long)
		var (
			calls      sync.WaitGroup
			recoveries atomic.Int64
		)
		call := s.call("k")
		call.Recover = func(context.Context) (string, error) {
			recoveries.Add(1)
			return "found", nil
		}
		for i := range 8 {
			calls.Go(func() { s.wantReply(replicas[i%2], call, "found", true, s.mustNotRun) })
		}
		calls.Wait()
		if recoveries.Load() != 1 {
			s.Errorf("Recover ran %d times, want 1", recoveries.Load())
		}
	}},

	{"a failure frees the key, and a success binds it to its request", func(s *suite) {
		first, second := s.replica(long), s.replica(long)
		declined := errors.New("declined")
		if _, err := dedupe.Do(s.Context(), first, s.call("k"), func(context.Context) (string, error) { return "", declined }); !errors.Is(err, declined) {
			s.Fatalf("got %v, want the work's error", err)
		}
		s.wantReply(second, s.call("k"), "paid", false, func(context.Context) (string, error) { return "paid", nil })
		other := s.call("k")
		other.Fingerprint[0]++
		if _, err := dedupe.Do(s.Context(), first, other, s.mustNotRun); !errors.Is(err, dedupe.ErrKeyReused) {
			s.Errorf("another request got %v, want ErrKeyReused", err)
		}
	}},

	{"of an operator and a takeover, one settles an unknown key", func(s *suite) {
		operator, server := s.replica(long), s.replica(long)
		for i := range 20 {
			call := s.call(fmt.Sprint(i))
			call.RerunSafe = true
			dead := s.own(call.Key.Name, long, long)
			s.abandon(dead)
			var (
				resolving sync.WaitGroup
				refusal   error
			)
			resolving.Go(func() {
				refusal = operator.Resolve(s.Context(), call.Key, dedupe.Outcome{Result: []byte("resolved")}, dead.Owner)
			})
			got, err := dedupe.Do(s.Context(), server, call, func(context.Context) (string, error) { return "rerun", nil })
			resolving.Wait()
			s.must(err)
			entry, err := operator.Lookup(s.Context(), call.Key)
			s.must(err)
			if (refusal == nil) != (got.Value == "resolved") || string(entry.Result) != got.Value {
				s.Errorf("Resolve returned %v, the retry got %q, and the store holds %q", refusal, got.Value, entry.Result)
			}
		}
	}},

	{"empty results are replayed", func(s *suite) {
		replayZero(s, "0", dedupe.JSON[int]{})
		replayZero(s, "JSON string", dedupe.JSON[string]{})
		replayZero(s, "nil pointer", dedupe.JSON[*int]{})
		replayZero(s, "string", dedupe.Raw[string]{})
		replayZero(s, "nil slice", dedupe.Raw[[]byte]{})
	}},
}

func (s *suite) replica(lease time.Duration) *dedupe.Deduper {
	s.Helper()
	d, err := dedupe.New(s.store, dedupe.Config{
		Lease: lease, MaxWait: patience, StoreTimeout: patience, Logger: slog.New(slog.NewTextHandler(s.Output(), nil)),
	})
	s.must(err)
	s.Cleanup(func() { s.must(d.Close()) })
	return d
}

func (s *suite) call(name string) dedupe.Call[string] {
	return dedupe.Call[string]{Key: s.key(name), Fingerprint: dedupe.Fingerprint{1}, Codec: dedupe.Raw[string]{}}
}

func (s *suite) mustNotRun(context.Context) (string, error) {
	s.Error("the work ran again")
	return "", nil
}

func (s *suite) wantReply(d *dedupe.Deduper, call dedupe.Call[string], reply string, replayed bool, work func(context.Context) (string, error)) {
	s.Helper()
	if got, err := dedupe.Do(s.Context(), d, call, work); err != nil || got.Value != reply || got.Replayed != replayed {
		s.Errorf("got %+v, %v; want %q with Replayed %t", got, err, reply, replayed)
	}
}

func (s *suite) awaitSignal(signal <-chan struct{}) {
	s.Helper()
	select {
	case <-signal:
	case <-time.After(patience):
		s.Fatal("the work did not begin")
	}
}

func replayZero[T any](s *suite, name string, codec dedupe.Codec[T]) {
	s.Helper()
	d, runs := s.replica(long), 0
	var zero T
	for range 2 {
		got, err := dedupe.Do(s.Context(), d, dedupe.Call[T]{Key: s.key(name), Codec: codec}, func(context.Context) (T, error) {
			runs++
			return zero, nil
		})
		if err != nil || !reflect.DeepEqual(got.Value, zero) || runs != 1 {
			s.Errorf("%s: got %+v, %v after %d runs", name, got, err, runs)
		}
	}
}
