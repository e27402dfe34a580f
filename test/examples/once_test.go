package examples_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func TestKillWithChargesInFlight(t *testing.T) {
	t.Parallel()
	s := start(t, "-lease", "2s", "-processor-delay", "1m")
	load := s.client("load", "-n", "20", "-concurrency", "20")
	s.awaitCharges(20)
	s.restart()
	load.exits(0, "20 succeeded and 0 failed", "Unavailable", "20 orders, 20 charges: 0 charged twice, 0 missing")
	s.wantCharges(20)
}

func TestAttemptsShorterThanTheProcessor(t *testing.T) {
	s := start(t, "-processor-delay", "300ms")
	s.client("load", "-n", "200", "-concurrency", "200", "-attempt-timeout", "100ms", "-retry-budget", "4000").
		exits(0, "200 succeeded and 0 failed", "DeadlineExceeded", "200 orders, 200 charges: 0 charged twice, 0 missing")
	s.wantCharges(200)
}

func TestTwoAccountsWithOneKey(t *testing.T) {
	t.Parallel()
	s := startWithKeys(t, " ann = sk_one , bob=sk_two==, ")
	ann, bob := as(s.ctx, "sk_one"), as(s.ctx, "sk_two==")
	anns, err := s.charge(ann, "order-1", request())
	must(t, err)
	bobs, err := s.charge(bob, "order-1", request())
	must(t, err)
	if anns.GetId() == bobs.GetId() || !slices.Equal(s.ledger(ann), []string{anns.GetId()}) || !slices.Equal(s.ledger(bob), []string{bobs.GetId()}) {
		t.Errorf("ann got %v and sees %v; bob got %v and sees %v", anns, s.ledger(ann), bobs, s.ledger(bob))
	}
	if _, err := s.payments.GetCharge(bob, &paymentv1.GetChargeRequest{Id: anns.GetId()}); status.Code(err) != codes.NotFound {
		t.Errorf("bob asked for ann's charge: %v, want NotFound", err)
	}
	// Neither the demo key nor a near miss gets a replay.
	for _, apiKey := range []string{"demo-key", "sk_on", "sk_one1"} {
		if _, err := s.charge(as(s.ctx, apiKey), "order-1", request()); status.Code(err) != codes.Unauthenticated {
			t.Errorf("API key %q: %v, want Unauthenticated", apiKey, err)
		}
	}
	s.Kill()
	contains(t, s.Log(), "account=ann", "account=bob", "grpc.method=Charge")
	lacks(t, s.Log(), "sk_", "demo-key", "tok_", "order-1")
}

func TestDeclinedCardLeavesTheKeyFree(t *testing.T) {
	t.Parallel()
	s := start(t)
	output := s.client("charge", "-key", "k", "-card", "tok_declined").exits(1, "the card was declined", `key:     "k"`, "charged nothing")
	lacks(t, output, "MAY")
	s.wantCharges(0)
	s.client("charge", "-key", "k").exits(0, "outcome: charged\n")
	s.wantCharges(1)
}

func TestAProcessorThatChargesAndThenFailsChargesOnce(t *testing.T) {
	t.Parallel()
	s := start(t, "-lease", "1h") // No retry may need the lease to run out.
	output := s.client("charge", "-key", "retried", "-card", "tok_charge_then_fail").exits(0, "attempt 1: Unavailable", "charged earlier")
	s.wantCharges(1)
	contains(t, output, s.ledger(s.ctx)...)

	// A caller who does not retry gets the handler's own error, and the charge when it asks again.
	s.client("charge", "-key", "asked again", "-card", "tok_charge_then_fail", "-attempts", "1").exits(1, "502", "MAY have been charged")
	s.wantCharges(2)
	s.client("charge", "-key", "asked again", "-card", "tok_charge_then_fail").exits(0, "charged earlier", s.ledger(s.ctx)[1])
	s.wantCharges(2)
}

func TestKeyIsForgottenAfterItsTTL(t *testing.T) {
	t.Parallel()
	s := start(t, "-ttl", "50ms")
	for poll := time.Tick(10 * time.Millisecond); len(s.ledger(s.ctx)) < 2; <-poll {
		_, err := s.charge(s.ctx, "k", request())
		must(t, err)
	}
}

func TestConcurrencyLimitShedsTheRest(t *testing.T) {
	const calls, limit = 500, 10
	s := start(t, "-max-in-flight", strconv.Itoa(limit), "-processor-delay", "1m")
	type answer struct {
		key string
		err error
	}
	answers := make(chan answer, calls)
	for i := range calls {
		go func() {
			key := strconv.Itoa(i)
			_, err := s.charge(s.ctx, key, request())
			answers <- answer{key, err}
		}()
	}
	var shed []string
	for range calls - limit {
		a := <-answers
		if advice := wire.Read(status.Convert(a.err), nil); advice.Reason != refusal.Overloaded || !advice.Hinted {
			t.Fatalf("got %v, want OVERLOADED with a hint", a.err)
		}
		shed = append(shed, a.key)
	}
	s.awaitCharges(limit)
	s.wantCharges(limit)

	// A shed call left no record, or its key would refuse another request.
	s.restart()
	other := request()
	other.AmountMinor++
	for _, key := range shed {
		go func() {
			_, err := s.charge(s.ctx, key, other)
			answers <- answer{key, err}
		}()
	}
	failed := 0
	for range calls {
		if a := <-answers; a.err != nil {
			failed++
		}
	}
	if failed != limit {
		t.Errorf("%d calls failed, want only the %d that the kill cut off", failed, limit)
	}
	s.wantCharges(calls)
}

func TestRetriesGetThroughBothLimits(t *testing.T) {
	s := start(t, "-max-in-flight", "10", "-rate", "200", "-burst", "100", "-processor-delay", "20ms")
	s.client("load", "-n", "500", "-concurrency", "500", "-retry-budget", "10000").
		exits(0, "500 succeeded and 0 failed", "500 orders, 500 charges: 0 charged twice, 0 missing")
}
