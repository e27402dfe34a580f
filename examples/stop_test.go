//go:build unix

package examples_test

import (
	"os"
	"syscall"
	"testing"

	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

func TestSIGTERMDrainsChargesButNotWatchers(t *testing.T) {
	t.Parallel()
	s := start(t, "-processor-delay", "1s")
	watch, err := healthv1.NewHealthClient(s.conn).Watch(s.ctx, &healthv1.HealthCheckRequest{})
	must(t, err)
	sees := func(want healthv1.HealthCheckResponse_ServingStatus) {
		t.Helper()
		if got, err := watch.Recv(); got.GetStatus() != want {
			t.Fatalf("the watcher got %v, %v; want %v", got, err, want)
		}
	}
	sees(healthv1.HealthCheckResponse_SERVING)

	charged := make(chan error, 1)
	go func() {
		_, err := s.charge(s.ctx, "k", request())
		charged <- err
	}()
	s.awaitCharges(1)
	must(t, s.Signal(syscall.SIGTERM))
	sees(healthv1.HealthCheckResponse_NOT_SERVING)
	must(t, <-charged)
	must(t, s.Wait())

	s.restart()
	s.client("charge", "-key", "k").exits(0, "charged earlier")
	s.wantCharges(1)
}

func TestSIGTERMDoesNotWaitForAHandlerWhoseClientLeft(t *testing.T) {
	t.Parallel()
	s := start(t, "-processor-delay", "1h", "-lease", "2s")
	charge := s.client("charge", "-key", "k", "-timeout", "1h")
	s.awaitCharges(1)
	must(t, charge.cmd.Process.Signal(os.Interrupt))
	charge.exits(1, "MAY have been charged", `-key "k"`)

	must(t, s.Signal(syscall.SIGTERM))
	_ = s.Wait() // It may report the key that it cut off.
	must(t, s.ctx.Err())

	s.restart()
	s.client("charge", "-key", "k").exits(0, "charged earlier")
	s.wantCharges(1)
}
