package ledger

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/dedupetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var payment = Payment{Account: "a", Reference: "r", Card: "c", AmountMinor: 1, Currency: "USD", Labels: map[string]string{"it's": `"x"`}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) *Ledger {
	l, err := Open(t.Context(), filepath.Join(t.TempDir(), "ledger.db"))
	must(t, err)
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}

var key = dedupe.Key{Name: "k"}

func pay(t *testing.T, l *Ledger, p Payment) Charge {
	c, err := l.Charge(dedupetest.Context(t, key), p)
	must(t, err)
	return c
}

func count(t *testing.T, l *Ledger) (n int) {
	for _, err := range l.List(t.Context(), payment.Account) {
		must(t, err)
		n++
	}
	return n
}

func TestTheFileIsDurableAndPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a ledger?.db")
	l, err := Open(t.Context(), path)
	must(t, err)
	defer func() { must(t, l.Close()) }()
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "fullfsync": "1", "busy_timeout": "5000"} {
		var got string
		if err := l.db.QueryRowContext(t.Context(), "PRAGMA "+pragma).Scan(&got); got != want {
			t.Errorf("%s is %q, %v; want %q", pragma, got, err, want)
		}
	}
	info, err := os.Stat(path)
	must(t, err)
	if info.Size() == 0 || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the file has %d bytes and mode %v", info.Size(), info.Mode())
	}
}

func TestFindAnswersOnlyWithTheLatestUseOfAReference(t *testing.T) {
	l := open(t)
	pay(t, l, payment)
	latest := pay(t, l, payment)
	if found, err := l.Find(t.Context(), payment); err != nil || found.ID != latest.ID || !found.Created.Equal(latest.Created) || count(t, l) != 2 {
		t.Fatalf("found %v, %v; want %v, the second of two", found, err, latest)
	}
	for field, change := range map[string]func(*Payment){
		"account":   func(p *Payment) { p.Account = "b" },
		"reference": func(p *Payment) { p.Reference = "s" },
		"card":      func(p *Payment) { p.Card = "d" },
		"amount":    func(p *Payment) { p.AmountMinor++ },
		"currency":  func(p *Payment) { p.Currency = "EUR" },
		"labels":    func(p *Payment) { p.Labels = nil },
	} {
		other := payment
		change(&other)
		if found, err := l.Find(t.Context(), other); !errors.Is(err, ErrNotFound) {
			t.Errorf("another %s: found %v, %v", field, found, err)
		}
	}

	other := payment
	other.AmountMinor++
	pay(t, l, other)
	if found, err := l.Find(t.Context(), payment); !errors.Is(err, ErrNotFound) {
		t.Errorf("found %v, %v from before the reference's latest use", found, err)
	}
}

func TestALostLeaseFailsOnlyItsOwnCharge(t *testing.T) {
	l := open(t)
	lost := &request{ctx: dedupetest.LostLeaseContext(t, key), payment: payment}
	kept := &request{ctx: dedupetest.Context(t, key), payment: payment}
	must(t, l.commit([]*request{lost, kept}))
	if !errors.Is(lost.err, dedupe.ErrNotOwner) || kept.err != nil || count(t, l) != 1 {
		t.Errorf("lost: %v; kept: %v; %d charges", lost.err, kept.err, count(t, l))
	}
}

func TestFindWaitsForAChargeThatHoldsTheLock(t *testing.T) {
	l := open(t)
	tx, err := l.db.BeginTx(t.Context(), nil)
	must(t, err)
	must(t, charge(tx.Stmt(l.insert), &request{ctx: dedupetest.Context(t, key), payment: payment}))
	found := make(chan error, 1)
	go func() {
		_, err := l.Find(t.Context(), payment)
		found <- err
	}()
	for poll := time.Tick(time.Millisecond); l.db.Stats().InUse < 2 && len(found) == 0; {
		<-poll
	}
	must(t, tx.Commit())
	must(t, <-found)
}

func TestOnlyAFailedCommitIsInDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		fault   string
		inDoubt bool
	}{
		"insert": {`CREATE TRIGGER fault BEFORE INSERT ON charges BEGIN SELECT RAISE(ABORT, 'fault'); END`, false},
		"commit": {`PRAGMA foreign_keys = ON;
			CREATE TABLE orphans (seq REFERENCES charges DEFERRABLE INITIALLY DEFERRED);
			CREATE TRIGGER fault AFTER INSERT ON charges BEGIN INSERT INTO orphans VALUES (-1); END`, true},
	} {
		l := open(t)
		l.db.SetMaxOpenConns(1) // A pragma belongs to its connection.
		_, err := l.db.ExecContext(t.Context(), c.fault)
		must(t, err)
		_, err = l.Charge(dedupetest.Context(t, key), payment)
		if err == nil || errors.Is(err, ErrInDoubt) != c.inDoubt || count(t, l) != 0 {
			t.Errorf("a failed %s gave %v and left %d charges", name, err, count(t, l))
		}
	}
}

func TestListPagesWithoutHoldingAConnection(t *testing.T) {
	const n = 2 * pageSize
	l := open(t)
	ctx := dedupetest.Context(t, key)
	var charges sync.WaitGroup
	for range n {
		charges.Go(func() {
			if _, err := l.Charge(ctx, payment); err != nil {
				t.Error(err)
			}
		})
	}
	charges.Wait()
	var seqs []int64
	for c, err := range l.List(t.Context(), payment.Account) {
		must(t, err)
		if held := l.db.Stats().InUse; held != 0 {
			t.Fatalf("%d connections are held while the consumer runs", held)
		}
		if seqs = append(seqs, c.seq); len(seqs) == 1 {
			pay(t, l, payment) // Too late for this list.
		}
	}
	if !slices.IsSorted(seqs) || len(seqs) != n || len(slices.Compact(seqs)) != n {
		t.Errorf("listed %d charges, want %d distinct ones in order", len(seqs), n)
	}
}
