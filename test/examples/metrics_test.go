//go:build unix

package examples_test

import (
	"database/sql"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/grpcguard/grpcguard/internal/refusal"
)

var (
	metricsURL = regexp.MustCompile(`msg="serving metrics" url=(\S+)`)
	// selector matches a metric in PromQL, and the one label that it may ask for.
	selector = regexp.MustCompile(`(grpcguard_\w+)(?:\{([^}]*)\})?`)
)

func (s *server) scrape() string {
	s.t.Helper()
	logged := metricsURL.FindStringSubmatch(s.Log())
	if logged == nil {
		s.t.Fatalf("the log names no URL for metrics:\n%s", s.Log())
	}
	req, err := http.NewRequestWithContext(s.ctx, http.MethodGet, logged[1], nil)
	must(s.t, err)
	reply, err := http.DefaultClient.Do(req)
	must(s.t, err)
	defer func() { must(s.t, reply.Body.Close()) }()
	body, err := io.ReadAll(reply.Body)
	must(s.t, err)
	return string(body)
}

func TestEveryDocumentedAlertHasItsMetrics(t *testing.T) {
	t.Parallel()
	const account, apiKey, key = "acme-corp", "sk_acme", "order-of-acme"
	f := redisFleet(t)
	f.servers.APIKeys = account + "=" + apiKey
	flags := []string{
		"-store", f.url, "-limiter", f.url, "-rate", "1000", "-max-in-flight", "1",
		"-lease", "2s", "-processor-delay", "1m", "-metrics-addr", "127.0.0.1:0",
	}
	s := startAs(t, f.servers, flags...)
	s.ctx = as(s.ctx, apiKey)
	refused := func(key string, want refusal.Reason) {
		t.Helper()
		for s.ctx.Err() == nil {
			if _, err := s.charge(s.ctx, key, request()); reason(err) == want {
				return
			}
		}
		t.Fatalf("no call got %s", want)
	}

	// One charge holds the only permit.
	holder := s.client("charge", "-api-key", apiKey, "-key", key, "-attempts", "1")
	s.awaitCharges(1)
	refused(key+"-2", refusal.Overloaded)
	metrics := s.scrape()

	// Its server dies, and the next one cannot ask the ledger what became of it.
	s.restart(flags...)
	holder.exits(1)
	ledger, err := sql.Open("sqlite", filepath.Join(f.servers.Data, "ledger.db"))
	must(t, err)
	_, err = ledger.ExecContext(s.ctx, "ALTER TABLE charges RENAME TO misplaced")
	must(t, err)
	must(t, ledger.Close())
	refused(key, refusal.OutcomeUnknown)

	f.store.Stop()
	refused(key+"-3", refusal.StoreUnavailable)
	metrics += s.scrape()
	lacks(t, metrics, account, apiKey, key)

	page, err := os.ReadFile("../../docs/operations.md")
	must(t, err)
	_, alerts, _ := strings.Cut(string(page), "```yaml")
	alerts, _, _ = strings.Cut(alerts, "```")
	wanted := selector.FindAllStringSubmatch(alerts, -1)
	if len(wanted) == 0 {
		t.Fatal("the page has no alerts")
	}
	for _, want := range wanted {
		series := `(?m)^` + want[1] + `[{ ].*` + regexp.QuoteMeta(want[2])
		if !regexp.MustCompile(series).MatchString(metrics) {
			t.Errorf("an alert reads %s, which the server does not report", want[0])
		}
	}
}

func TestMetricsAreOffByDefault(t *testing.T) {
	t.Parallel()
	lacks(t, start(t).Log(), "serving metrics")
}

func TestAutoFindsALimitAndMetricsStopWithTheServer(t *testing.T) {
	t.Parallel()
	s := start(t, "-max-in-flight", " Auto", "-metrics-addr", "127.0.0.1:0")
	s.client("load", "-n", "20", "-rate", "100").exits(0, "offered", "20 succeeded", "20 orders, 20 charges")
	contains(t, s.scrape(), "\ngrpcguard_concurrency_limit ",
		`grpcguard_idempotency_calls_total{method="/payment.v1.PaymentService/Charge",outcome="claimed"} 20`)
	must(t, s.Signal(syscall.SIGTERM)) // The scrape's connection is still open.
	must(t, s.Wait())
}

func TestTakenMetricsAddress(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { must(t, taken.Close()) })
	launch(t, nil, "payment-server", "-addr", "127.0.0.1:0", "-metrics-addr", taken.Addr().String()).
		exits(1, "-metrics-addr", taken.Addr().String(), "in use")
}
