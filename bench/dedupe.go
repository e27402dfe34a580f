package main

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/grpcguard/grpcguard/dedupe"
)

const replyBytes = 200

// The statements of the peers on SQLite and on PostgreSQL.
var (
	//go:embed sql/claim.sql
	claimSQL string
	//go:embed sql/complete.sql
	completeSQL string
	//go:embed sql/replay.sql
	replaySQL string
)

func dedupeMemory() row {
	return row{
		name: "dedupe-memory", callers: allCores(),
		ours:  ourDedupeOn(openMemoryStore),
		peers: []side{{"singleflight + sync.Map", singleflightDedupe}},
	}
}

// An opener returns an empty store that lasts as long as the turn.
type opener func(*turn) (dedupe.Store, error)

func openMemoryStore(t *turn) (dedupe.Store, error) {
	return keep(t)(dedupe.NewMemoryStore(dedupe.MemoryConfig{}))
}

type closingStore interface {
	dedupe.Store
	io.Closer
}

// keep takes a constructor's results, and closes the store when the turn ends.
func keep(t *turn) func(closingStore, error) (dedupe.Store, error) {
	return func(store closingStore, err error) (dedupe.Store, error) {
		if err == nil {
			t.closeLater(store)
		}
		return store, err
	}
}

func ourDedupeOn(open opener) func(*turn) error {
	return func(t *turn) error {
		store, err := open(t)
		if err != nil {
			return err
		}
		return ourDedupe(t, store)
	}
}

// A job is the work under one key. It is a value, so passing it costs no side an allocation.
type job struct {
	calls *firstCalls
	i     int
}

func (j job) key() string { return j.calls.keys.at(j.i) }

// run returns a new reply: the key, padded with zeros.
func (j job) run() []byte {
	j.calls.ran(j.i)
	reply := make([]byte, replyBytes)
	copy(reply, j.key())
	return reply
}

func (j job) isReply(reply []byte) bool {
	var want [replyBytes]byte
	copy(want[:], j.key())
	return string(reply) == string(want[:])
}

// dedupeJobs times first calls through do, which runs a job unless its key has a reply already.
func dedupeJobs(t *turn, do func(job) ([]byte, error)) error {
	calls := newFirstCalls()
	call := func(i int) error {
		j := job{calls, i}
		reply, err := do(j)
		if err == nil && !j.isReply(reply) {
			return fmt.Errorf("call %d got the wrong reply, %q", i, reply)
		}
		return err
	}
	return calls.measure(t, call, call)
}

// There is no request to hash here, on any side. The end-to-end row pays for fingerprints.
var fixedFingerprint = sha256.Sum256([]byte("request"))

func callOf(key string) dedupe.Call[[]byte] {
	return dedupe.Call[[]byte]{
		Key:         dedupe.Key{Caller: "account", Method: "charge", Name: key},
		Fingerprint: fixedFingerprint,
		Codec:       dedupe.Raw[[]byte]{},
	}
}

func ourDedupe(t *turn, store dedupe.Store) error {
	d, err := dedupe.New(store, dedupe.Config{})
	if err != nil {
		return err
	}
	t.closeLater(d)
	return dedupeJobs(t, func(j job) ([]byte, error) {
		result, err := dedupe.Do(context.Background(), d, callOf(j.key()), func(context.Context) ([]byte, error) { return j.run(), nil })
		return result.Value, err
	})
}

func singleflightDedupe(t *turn) error {
	var flights singleflight.Group
	var replies sync.Map
	return dedupeJobs(t, func(j job) ([]byte, error) {
		key := j.key()
		// One look-up, inside the flight, is the least that never runs a key twice.
		reply, err, _ := flights.Do(key, func() (any, error) {
			reply, ok := replies.Load(key)
			if !ok {
				reply = j.run()
				replies.Store(key, reply)
			}
			return reply, nil
		})
		return reply.([]byte), err
	})
}
