//go:build unix

package checkout_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/dedupetest"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// patience bounds every wait. Only a failing test reaches it.
const patience = time.Minute

var (
	request = &paymentv1.PlaceOrderRequest{Item: "book", Card: "tok_visa"}
	once    = retry.WithPolicy(backoff.Policy{MaxAttempts: 1})
	key     = dedupe.Key{Caller: "ann", Method: paymentv1.CheckoutService_PlaceOrder_FullMethodName, Name: "order-1"}
)

// place sends the one order that every test is about.
func (r replica) place(t *testing.T, opts ...grpc.CallOption) (orderID string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reply, err := r.PlaceOrder(ctx, request, append(opts, retry.WithKey(key.Name))...)
	return reply.GetOrderId(), err
}

// crash places the order with a replica, and kills that replica when its handler reaches moment.
func (s *shop) crash(moment string) {
	s.t.Helper()
	r := s.startReplica(moment)
	ended := make(chan error, 1)
	go func() {
		_, err := r.place(s.t, once)
		ended <- err
		_ = r.process.Kill() // If the handler never reached the moment, this ends the wait for it.
	}()
	if !r.output.Scan() {
		s.t.Fatalf("the call ended without reaching %q: %v", moment, <-ended)
	}
	must(s.t, r.process.Signal(syscall.SIGKILL))
	if err := <-ended; status.Code(err) != codes.Unavailable {
		s.t.Fatalf("the killed replica's caller got %v, want Unavailable", err)
	}
}

func wantRejection(t *testing.T, err error, message string) {
	t.Helper()
	if st := status.Convert(err); st.Code() != codes.FailedPrecondition || st.Message() != message {
		t.Errorf("got %v, want FailedPrecondition: %s", err, message)
	}
}

func TestEachStepTakesEffectOnceWhereverTheServerIsKilled(t *testing.T) {
	all := []string{"reserve", "collect", "ship"}
	for moment, before := range map[string][]string{
		"after Reserve": all[:1], "after Collect": all[:2], "after Ship": all, "before the commit": all, "after the commit": all,
	} {
		t.Run(moment, func(t *testing.T) {
			t.Parallel()
			s := openShop(t)
			s.crash(moment)
			s.wantEffects(before...)

			next := s.startReplica("")
			for range 2 {
				id, err := next.place(t)
				must(t, err)
				s.wantEffects(all...)
				s.wantOrders(id)
			}
		})
	}
}

// The card has funds by the time of the retry. Charging it then would ship an item that has been released.
func TestADeclineStandsWhereverTheServerIsKilled(t *testing.T) {
	for _, moment := range []string{"after Collect", "after Release"} {
		t.Run(moment, func(t *testing.T) {
			t.Parallel()
			s := openShop(t)
			s.noFunds.Store(true)
			s.crash(moment)
			s.noFunds.Store(false)

			next := s.startReplica("")
			for range 2 {
				_, err := next.place(t)
				wantRejection(t, err, "the card was declined")
			}
			s.wantEffects("reserve", "release")
			s.wantOrders()
		})
	}
}

func TestARejectionBeforeAnyWriteFreesTheKey(t *testing.T) {
	t.Parallel()
	s := openShop(t)
	r := s.startReplica("")
	s.soldOut.Store(true)
	_, err := r.place(t)
	wantRejection(t, err, "sold out")

	s.soldOut.Store(false)
	id, err := r.place(t)
	must(t, err)
	s.wantOrders(id)
}

func TestARejectionDoesNotSettleAKeyAfterATakeover(t *testing.T) {
	t.Parallel()
	s := openShop(t)
	s.soldOut.Store(true)
	s.crash("after Reserve")
	next := s.startReplica("")
	_, err := next.place(t)
	if failed, ok := errors.AsType[*retry.Error](err); !ok || failed.Reason != "OUTCOME_UNKNOWN" {
		t.Errorf("got %v, want OUTCOME_UNKNOWN", err)
	}

	s.soldOut.Store(false)
	id, err := next.place(t)
	must(t, err)
	s.wantOrders(id)
}

func TestARetryFinishesAnOrderThatTheDatabaseRefused(t *testing.T) {
	t.Parallel()
	s := openShop(t)
	s.exec(`CREATE SEQUENCE tries; ALTER TABLE orders ADD CHECK (nextval('tries') > 1)`) // Only the first insert fails.
	id, err := s.startReplica("").place(t)
	must(t, err)
	s.wantEffects("reserve", "collect", "ship")
	s.wantOrders(id)
}

func TestTheHandlerCalledDirectly(t *testing.T) {
	t.Parallel()
	s := openShop(t)
	service := newService(s.db, connect(t, s.addr))

	// A run that has lost its key must not record the order.
	if _, err := service.PlaceOrder(dedupetest.LostLeaseContext(t, key), request); !errors.Is(err, dedupe.ErrNotOwner) {
		t.Errorf("got %v, want ErrNotOwner", err)
	}
	s.wantOrders()

	// The same key makes this its rerun. The database has no table of records, so Commit can only commit.
	reply, err := service.PlaceOrder(dedupetest.Context(t, key), request)
	must(t, err)
	s.wantOrders(reply.GetOrderId())
	s.wantEffects("reserve", "collect", "ship")
}

func TestARefusalFromBillingIsNoDecline(t *testing.T) {
	t.Parallel()
	s := openShop(t)
	service, ctx := newService(s.db, connect(t, s.addr)), dedupetest.Context(t, key)
	_, err := service.PlaceOrder(ctx, request)
	must(t, err)

	// The rerun sends Collect another request under the same derived key.
	_, err = service.PlaceOrder(ctx, &paymentv1.PlaceOrderRequest{Item: request.GetItem(), Card: "another"})
	if failed, ok := errors.AsType[*retry.Error](err); !ok || failed.Reason != "KEY_REUSED" {
		t.Errorf("got %v, want KEY_REUSED", err)
	}
	s.wantEffects("reserve", "collect", "ship")
}

func TestTheManualShowsThisCode(t *testing.T) {
	source, err := os.ReadFile("../../../examples/checkout/checkout.go")
	must(t, err)
	page, err := os.ReadFile("../../../docs/recipes.md")
	must(t, err)
	_, code, found := strings.Cut(string(source), "\n)\n\n") // All that follows the imports.
	if !found || !strings.Contains(string(page), "```go\n"+code+"```\n") {
		t.Error("docs/recipes.md must have a Go block with all that follows the imports in checkout.go")
	}
}
