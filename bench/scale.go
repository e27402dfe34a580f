package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

const (
	// fillers is how many callers fill a store: enough to keep its batches full.
	fillers = 1000
	// A timed call's record expires soon, so that records go as fast as they come.
	shortTTL, shortLease = 100 * time.Millisecond, time.Second
	// expiryStart is how long after the first such record every store has begun to delete.
	expiryStart = shortLease + shortTTL + time.Second

	keptUp figure = "calls/s at ten times the records, %"
)

// A stage is one size of a store. It names its figures.
type stage int

func (s stage) figure(name string) figure { return figure(fmt.Sprintf("%d: %s", s, name)) }

const (
	stageRate    = "calls/s"
	stageTail    = "p99, ms"
	stageStall   = "slowest call, ms"
	stageDeleted = "records deleted/s"
	stageBytes   = "bytes/record"
)

func storesAtScale(size int, length time.Duration) row {
	small, large := stage(size), stage(10*size)
	s := &scene{
		about: fmt.Sprintf("first calls for %v beside %d live records and then %d, from 64 callers (in memory, from all cores); "+
			"their own records expire after %v; bytes are the heap's, the file's, Redis's memory, or the table's with its indexes", length, small, large, shortTTL),
		derive: func(sides []samples) {
			for _, s := range sides {
				s.values[keptUp] = []float64{100 * s.median(large.figure(stageRate)) / s.median(small.figure(stageRate))}
			}
		},
	}
	for _, name := range []string{stageRate, stageTail, stageStall, stageDeleted, stageBytes} {
		s.columns = append(s.columns, column{figure: small.figure(name)}, column{figure: large.figure(name)})
	}
	s.columns = append(s.columns, atLeast(keptUp, 70))
	variant := func(name string, callers int, open func(*turn) (gaugedStore, error)) side {
		return side{name, func(t *turn) error {
			store, err := open(t)
			if err != nil {
				return err
			}
			t.callers = callers
			filled := make([]int, fillers)
			for _, s := range []stage{small, large} {
				if err := s.fill(t, store, filled); err != nil {
					return fmt.Errorf("filling to %d: %w", s, err)
				}
				if err := s.measure(t, store, length); err != nil {
					return fmt.Errorf("at %d: %w", s, err)
				}
			}
			return nil
		}}
	}
	return row{name: "stores-at-scale", scene: s, variants: []side{
		variant("memory", allCores(), gaugedMemory), variant("SQLite", 64, gaugedSQLite),
		variant("Redis", 64, gaugedRedis), variant("PostgreSQL", 64, gaugedPostgres),
	}}
}

// record makes the call with a key, and checks whether it was a replay.
func record(d *dedupe.Deduper, key string, replay bool) error {
	got, err := dedupe.Do(context.Background(), d, callOf(key), func(context.Context) ([]byte, error) { return make([]byte, replyBytes), nil })
	if err == nil && (got.Replayed != replay || len(got.Value) != replyBytes) {
		return fmt.Errorf("key %s got %d bytes, with Replayed %v", key, len(got.Value), got.Replayed)
	}
	return err
}

func keyOf(prefix string, caller, n int) string { return prefix + strconv.Itoa(n*fillers+caller) }

// fill adds to the records that each filler has made, until the store has the stage's, and weighs them.
func (s stage) fill(t *turn, store gaugedStore, filled []int) error {
	d, err := dedupe.New(store, dedupe.Config{StoreTimeout: time.Minute, Lease: 10 * time.Minute})
	if err != nil {
		return err
	}
	t.closeLater(d)
	if err := cmp.Or(atOnce(fillers, func(_ context.Context, i int) (err error) {
		for ; err == nil && filled[i] < int(s)/fillers; filled[i]++ {
			err = record(d, keyOf("live-", i, filled[i]), false)
		}
		return err
	})...); err != nil {
		return err
	}
	records, countErr := store.count()
	bytes, err := store.weigh()
	t.report(s.figure(stageBytes), bytes/float64(records))
	return cmp.Or(countErr, err)
}

// measure times first calls while expiry deletes earlier ones, and checks that it spared the live records.
func (s stage) measure(t *turn, store gaugedStore, length time.Duration) error {
	d, err := dedupe.New(store, dedupe.Config{TTL: shortTTL, Lease: shortLease})
	if err != nil {
		return err
	}
	t.closeLater(d)
	made, took, prefix := make([]int, t.callers), make([][]time.Duration, t.callers), fmt.Sprint(s, "-")
	call := func(caller, n int) error {
		start := time.Now()
		err := record(d, keyOf(prefix, caller, n), false)
		took[caller] = append(took[caller], time.Since(start))
		return err
	}
	if err := drive(made, expiryStart, unlimited, call); err != nil {
		return err
	}
	for caller := range took {
		took[caller] = took[caller][:0]
	}
	before, err := store.count()
	if err != nil {
		return err
	}
	counted := time.Now()
	elapsed, _, err := t.timed(func() error { return drive(made, length, unlimited, call) })
	after, countErr := store.count()
	if err := cmp.Or(err, countErr); err != nil {
		return err
	}
	all := slices.Concat(took...)
	deleted := before + len(all) - after
	t.report(s.figure(stageDeleted), float64(deleted)/time.Since(counted).Seconds())
	if deleted <= 0 || after < int(s) {
		return fmt.Errorf("expiry deleted %d records, and left %d", deleted, after)
	}
	slices.Sort(all)
	t.report(s.figure(stageRate), float64(len(all))/elapsed.Seconds())
	t.report(s.figure(stageTail), 1000*all[len(all)*99/100].Seconds())
	t.report(s.figure(stageStall), 1000*all[len(all)-1].Seconds())
	return cmp.Or(atOnce(t.callers, func(_ context.Context, i int) error { return record(d, keyOf("live-", i, 0), true) })...)
}
