package pgstore_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/storetest"
	"github.com/grpcguard/grpcguard/dedupe/pgstore"
)

// The moments at which a charge can be held up.
const beforeCommit, insideCommit, afterCommit = "before", "inside", "after"

// charge writes a row in the name of who, and commits it with reply.
func charge[T any](ctx context.Context, pool *pgxpool.Pool, who string, reply T, reached func(moment string)) (T, error) {
	tx, err := pool.Begin(ctx)
	if err != nil {
		return reply, err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if _, err := tx.Exec(ctx, "INSERT INTO charges VALUES ($1)", who); err != nil {
		return reply, err
	}
	reached(beforeCommit)
	// Without its cancellation, so that it is the database that refuses a late owner.
	if err := pgstore.Commit(context.WithoutCancel(ctx), hookedTx{tx, reached}, reply); err != nil {
		return reply, err
	}
	reached(afterCommit)
	return reply, nil
}

type hookedTx struct {
	pgx.Tx
	reached func(string)
}

func (tx hookedTx) Commit(ctx context.Context) error {
	tx.reached(insideCommit)
	return tx.Tx.Commit(ctx)
}

func chargeOnce(d *dedupe.Deduper, pool *pgxpool.Pool, who string, reached func(string)) (dedupe.Result[string], error) {
	call := storetest.Call("order")
	call.RerunSafe = true
	return dedupe.Do(context.Background(), d, call, func(ctx context.Context) (string, error) {
		return charge(ctx, pool, who, who, reached)
	})
}

const ownerEnv, momentEnv = "PGSTORE_TEST_OWNER", "PGSTORE_TEST_MOMENT"

// runOwner is the main function of a replica in a process of its own. It announces a
// moment of its charge, goes on when its input closes, and then says how the call ended.
func runOwner() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv(ownerEnv))
	if err != nil {
		log.Fatal(err)
	}
	store, err := pgstore.Open(ctx, pool, pgstore.Config{})
	if err != nil {
		log.Fatal(err)
	}
	d, err := dedupe.New(store, dedupe.Config{Lease: 2 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	_, err = chargeOnce(d, pool, "first", func(moment string) {
		if moment == os.Getenv(momentEnv) {
			fmt.Println(moment)
			_, _ = io.ReadAll(os.Stdin)
		}
	})
	fmt.Println("lost its key:", errors.Is(err, dedupe.ErrNotOwner))
}

func chargesDatabase(t *testing.T, url string) (database, *pgstore.Store) {
	db := connect(t, url)
	db.exec("CREATE TABLE charges (who text)")
	return db, db.open()
}

func TestOneRowIsWrittenWhereverTheOwnerStops(t *testing.T) {
	for _, test := range []struct {
		signal         syscall.Signal
		moment, winner string
	}{
		{syscall.SIGKILL, beforeCommit, "second"}, {syscall.SIGKILL, insideCommit, "second"}, {syscall.SIGKILL, afterCommit, "first"},
		{syscall.SIGSTOP, beforeCommit, "second"}, {syscall.SIGSTOP, insideCommit, "second"}, {syscall.SIGSTOP, afterCommit, "first"},
	} {
		t.Run(fmt.Sprint(test.signal, " ", test.moment, " the commit"), func(t *testing.T) {
			t.Parallel()
			url := databaseURL()
			db, store := chargesDatabase(t, url)
			owner := exec.CommandContext(t.Context(), os.Args[0])
			owner.Env, owner.Stderr = append(os.Environ(), ownerEnv+"="+url, momentEnv+"="+test.moment), t.Output()
			input, _ := owner.StdinPipe()
			output, _ := owner.StdoutPipe()
			must(t, owner.Start())
			t.Cleanup(func() { _ = owner.Wait() })
			lines := bufio.NewScanner(output)
			if !lines.Scan() || lines.Text() != test.moment {
				t.Fatalf("the owner said %q", lines.Text())
			}
			must(t, owner.Process.Signal(test.signal))

			got, err := chargeOnce(storetest.Deduper(t, store, dedupe.Config{MaxWait: time.Minute}), db.Pool, "second", func(string) {})
			if err != nil || got.Value != test.winner {
				t.Errorf("the retry got %+v, %v; want %q", got, err, test.winner)
			}
			if test.signal == syscall.SIGSTOP {
				must(t, errors.Join(owner.Process.Signal(syscall.SIGCONT), input.Close()))
				if want := fmt.Sprint("lost its key: ", test.winner == "second"); !lines.Scan() || lines.Text() != want {
					t.Errorf("the woken owner said %q, want %q", lines.Text(), want)
				}
			}
			must(t, errors.Join(db.hasRows("charges", 1), db.hasRows("charges WHERE who = '"+test.winner+"'", 1)))
		})
	}
}

func TestACommitThatTheDatabaseRefusesFreesTheKey(t *testing.T) {
	db, store := chargesDatabase(t, databaseURL())
	db.exec("ALTER TABLE charges ADD UNIQUE (who) INITIALLY DEFERRED; INSERT INTO charges VALUES ('taken')")
	d := storetest.Deduper(t, store, dedupe.Config{})
	if _, err := chargeOnce(d, db.Pool, "taken", func(string) {}); err == nil {
		t.Fatal("the commit succeeded")
	}
	if state, err := d.Lookup(t.Context(), storetest.Call("order").Key); err != nil || state.State != dedupe.StateAbsent {
		t.Errorf("the key is %v, %v", state, err)
	}
}

func TestCommitRefusesAReplyOfAnotherType(t *testing.T) {
	db, store := chargesDatabase(t, databaseURL())
	_, err := dedupe.Do(t.Context(), storetest.Deduper(t, store, dedupe.Config{}), storetest.Call("order"), func(ctx context.Context) (string, error) {
		_, err := charge(ctx, db.Pool, "first", 17, func(string) {})
		return "", err
	})
	if err == nil || !strings.Contains(err.Error(), "not a int") {
		t.Errorf("got %v", err)
	}
	must(t, db.hasRows("charges", 0))
}
