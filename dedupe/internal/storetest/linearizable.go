package storetest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/grpcguard/grpcguard/dedupe"
)

const (
	rounds         = 10
	clients        = 6
	keysPerRound   = 2
	stepsPerClient = 40
)

// ErrNotLinearizable reports a history that no order of atomic steps explains.
var ErrNotLinearizable = errors.New("the history is not linearizable")

// mix repeats the steps that move a record on, so that histories reach every state.
var mix = []stepKind{
	stepClaim, stepClaim, stepTakeOver, stepTakeOver, stepTakeOver, stepRenew, stepGiveUp, stepGiveUp, stepGiveUp,
	stepComplete, stepComplete, stepRelease, stepGet, stepForget, stepList,
}

// CheckLinearizable races clients over a few keys, through stores that share one empty database,
// and checks that each step seems to happen at one instant between its call and its return.
func CheckLinearizable(ctx context.Context, stores ...dedupe.Store) error {
	for number := range rounds {
		r := &round{number: number}
		var racing sync.WaitGroup
		errs := make([]error, clients)
		for id := range clients {
			racing.Go(func() { errs[id] = r.race(ctx, id, stores[id%len(stores)]) })
		}
		racing.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
		for _, history := range r.histories {
			if !porcupine.CheckOperations(model, history) {
				return fmt.Errorf("%w:%s", ErrNotLinearizable, describe(history))
			}
		}
	}
	return nil
}

// round is one race, on keys of its own.
type round struct {
	number        int
	clock, owners atomic.Int64

	mu        sync.Mutex
	histories [keysPerRound][]porcupine.Operation
}

func (r *round) key(k int) dedupe.Key {
	return dedupe.Key{Caller: fmt.Sprint("round ", r.number), Name: fmt.Sprint(k)}
}

// race is one client. It mostly acts as the owner that it last saw, so owners race with themselves too.
func (r *round) race(ctx context.Context, client int, store dedupe.Store) error {
	random := rand.New(rand.NewPCG(uint64(r.number), uint64(client)))
	var seen [keysPerRound]uint16
	for i := range stepsPerClient {
		k := random.IntN(keysPerRound)
		s := step{kind: mix[random.IntN(len(mix))], owner: seen[k]}
		switch s.kind {
		case stepClaim, stepTakeOver:
			if s.fingerprint = byte(random.IntN(4) / 3); random.IntN(4) > 0 {
				s.owner = uint16(r.owners.Add(1))
			}
		case stepComplete:
			s.outcome = fmt.Sprint("outcome ", client, ".", i)
		}
		called := r.clock.Add(1)
		got, err := perform(ctx, store, r.key(k), s)
		returned := r.clock.Add(1)
		if err != nil {
			return fmt.Errorf("%s: %w", s.kind, err)
		}
		if got.record.state != dedupe.StateAbsent {
			seen[k] = got.record.owner
		}
		r.mu.Lock()
		r.histories[k] = append(r.histories[k], porcupine.Operation{ClientId: client, Input: s, Call: called, Output: got, Return: returned})
		r.mu.Unlock()
	}
	return nil
}

func perform(ctx context.Context, store dedupe.Store, key dedupe.Key, s step) (got answer, err error) {
	lease := dedupe.Lease{ID: key.ID(), Duration: time.Hour, TTL: time.Hour}
	binary.BigEndian.PutUint16(lease.Owner[:], s.owner)
	var found dedupe.Record
	switch s.kind {
	case stepClaim, stepTakeOver:
		found, err = store.Claim(ctx, dedupe.Claim{Lease: lease, Key: key, Fingerprint: dedupe.Fingerprint{s.fingerprint}, TakeOver: s.kind == stepTakeOver})
	case stepRenew:
		err = store.Renew(ctx, lease)
	case stepGiveUp:
		lease.Duration = 0
		err = store.Renew(ctx, lease)
	case stepComplete:
		err = store.Complete(ctx, lease, []byte(s.outcome))
	case stepRelease:
		err = store.Release(ctx, lease)
	case stepGet:
		found, err = store.Get(ctx, lease.ID)
	case stepForget:
		err = store.Forget(ctx, lease.ID)
	case stepList:
		for unresolved, listErr := range store.ListUnknown(ctx) {
			got.listed, err = got.listed || unresolved.Key == key, listErr
		}
	}
	got.record = record{found.State, binary.BigEndian.Uint16(found.Owner[:]), found.Fingerprint[0], string(found.Outcome)}
	if got.notOwner = errors.Is(err, dedupe.ErrNotOwner); got.notOwner {
		return got, nil
	}
	return got, err
}
