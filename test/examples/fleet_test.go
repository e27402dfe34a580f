//go:build unix

package examples_test

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	_ "modernc.org/sqlite"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
	"github.com/grpcguard/grpcguard/internal/wire"
)

const (
	orders    = 20
	takenOver = "work ended after its key was taken over"
)

func TestDuplicatesOverTwoReplicas(t *testing.T) {
	onBothStores(t, func(t *testing.T, f *fleet) {
		const duplicates = 6
		flags := []string{"-lease", "3s", "-processor-delay", "9s"}
		a, b := f.replica(flags...), f.replica(flags...)
		clients := []*defaultClient{dialDefault(t, a.Addr), dialDefault(t, b.Addr)}
		var calls []func() []answer
		for i := range duplicates {
			calls = append(calls, clients[i%2].chargeOrders(a.ctx))
		}
		first := chargeIDs(t, calls[0]())
		for _, wait := range calls[1:] {
			if got := chargeIDs(t, wait()); !slices.Equal(got, first) {
				t.Errorf("duplicates got %v and %v", first, got)
			}
		}
		b.wantLedger(first)
		// Recovery would hide a lease that was not renewed.
		lacks(t, a.Log()+b.Log(), takenOver)
	})
}

// The lease is the default too: a default client must outlast it.
func TestDefaultClientsRetryOnTheSurvivor(t *testing.T) {
	onBothStores(t, func(t *testing.T, f *fleet) {
		doomed, survivor := f.replica("-processor-delay", "1m"), f.replica()
		survivor.wantLedger(chargeIDs(t, killInFlight(doomed, survivor.Addr)))
	})
}

type countingService struct {
	paymentv1.UnimplementedPaymentServiceServer
	runs atomic.Int32
}

func (s *countingService) Charge(context.Context, *paymentv1.ChargeRequest) (*paymentv1.ChargeResponse, error) {
	s.runs.Add(1)
	return &paymentv1.ChargeResponse{}, nil
}

func TestSurvivorWithNoRecoveryRunsNothingAgain(t *testing.T) {
	onBothStores(t, func(t *testing.T, f *fleet) {
		account := func(context.Context) (string, error) { return demoAccount, nil }
		guard, err := interceptors.NewServer(f.openStore(), account, interceptors.ServerConfig{})
		must(t, err)
		defer func() { must(t, guard.Close()) }()
		survivor, payments := grpc.NewServer(guard.Options()...), &countingService{}
		paymentv1.RegisterPaymentServiceServer(survivor, payments)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		go func() { _ = survivor.Serve(listener) }() // It ends with Stop.
		defer survivor.Stop()

		for _, a := range killInFlight(f.replica("-lease", "3s", "-processor-delay", "1m"), listener.Addr().String()) {
			if reason(a.err) != refusal.OutcomeUnknown {
				t.Errorf("got %v, want OUTCOME_UNKNOWN", a.err)
			}
		}
		if runs := payments.runs.Load(); runs != 0 {
			t.Errorf("the survivor ran %d charges again", runs)
		}
	})
}

// killInFlight kills a replica once it has taken the money for every order, and returns what the callers get.
func killInFlight(doomed *server, survivor string) []answer {
	// The survivor is named second, or it could win the race to connect.
	client := dialDefault(doomed.t, doomed.Addr)
	wait := client.chargeOrders(doomed.ctx)
	doomed.awaitCharges(orders)
	client.resolver.UpdateState(addresses(doomed.Addr, survivor))
	doomed.Kill()
	return wait()
}

func TestPausedReplicaWakesAfterATakeover(t *testing.T) {
	onBothStores(t, func(t *testing.T, f *fleet) {
		paused, other := f.replica("-lease", "3s", "-processor-delay", "1m"), f.replica()
		var late sync.WaitGroup
		var lateCharge *paymentv1.Charge
		late.Go(func() { lateCharge, _ = paused.charge(paused.ctx, "k", request()) }) // It may also be told to retry.
		paused.awaitCharges(1)

		// Wait until the ledger's write lock is free. A replica that was paused with it would block the takeover.
		ledger, err := sql.Open("sqlite", filepath.Join(f.servers.Data, "ledger.db"))
		must(t, err)
		_, err = ledger.ExecContext(other.ctx, "PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE; COMMIT")
		must(t, errors.Join(err, ledger.Close()))

		must(t, paused.Signal(syscall.SIGSTOP))
		id := other.chargeOnceItCan(refusal.KeyInProgress)
		must(t, paused.Signal(syscall.SIGCONT))
		late.Wait()
		for poll := time.Tick(10 * time.Millisecond); !strings.Contains(paused.Log(), takenOver); <-poll {
			if paused.ctx.Err() != nil {
				t.Fatalf("the late completion was not refused:\n%s", paused.Log())
			}
		}
		if replay := paused.chargeOnceItCan(refusal.KeyInProgress); replay != id || lateCharge != nil && lateCharge.GetId() != id {
			t.Errorf("the takeover gave %s, the late call %v, and a replay %s", id, lateCharge, replay)
		}
		other.wantLedger([]string{id})
	})
}

func TestServiceResumesAfterAStoreOutage(t *testing.T) {
	onBothStores(t, func(t *testing.T, f *fleet) {
		a, b := f.replica(), f.replica()
		f.store.Stop()
		for _, s := range []*server{a, b} {
			if _, err := s.charge(s.ctx, "k", request()); reason(err) != refusal.StoreUnavailable {
				t.Errorf("got %v, want STORE_UNAVAILABLE", err)
			}
		}
		a.wantCharges(0)
		must(t, f.store.Start())
		for _, s := range []*server{a, b} {
			s.wantLedger([]string{s.chargeOnceItCan(refusal.StoreUnavailable, refusal.KeyInProgress)})
			lacks(t, s.Log(), testserver.PostgresPassword, redisPassword)
		}
	})
}

// It runs alone, since a Redis that is starved of CPU counts as down.
func TestReplicasShareOneBurst(t *testing.T) {
	f := redisFleet(t)
	flags := []string{"-limiter", f.url, "-rate", "0.001", "-burst", "30"}
	replicas := []*server{f.replica(flags...), f.replica(flags...)}
	var admitted atomic.Int32
	var calls sync.WaitGroup
	for caller := range 4 {
		calls.Go(func() {
			for i := caller; i < 100; i += 4 {
				s := replicas[i%2]
				if _, err := s.charge(s.ctx, strconv.Itoa(i), request()); err == nil {
					admitted.Add(1)
				} else if reason(err) != refusal.RateLimited {
					t.Errorf("got %v, want RATE_LIMITED", err)
				}
			}
		})
	}
	calls.Wait()
	if got := admitted.Load(); got != 30 {
		t.Errorf("%d calls were admitted, want 30", got)
	}
	f.replica().wantCharges(30)
}

func reason(err error) refusal.Reason { return wire.Read(status.Convert(err), nil).Reason }
