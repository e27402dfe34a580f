// Package batchstore turns the methods of a dedupe.Store into batches of steps,
// so that a store over a database only has to apply one batch.
package batchstore

import (
	"context"
	"errors"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/internal/batch"
)

// Timeout limits each batch, for callers whose context does not end sooner.
const Timeout = 5 * time.Second

// longestPause ends the tries of a step on a locked record, after about a second in all.
const longestPause = 512 * time.Millisecond

var errLocked = errors.New("another transaction keeps the record locked")

// Kind names the method of dedupe.Store that a step stands for.
type Kind uint8

// The kinds of step, as the letters by which the stores' scripts know them.
const (
	Claim    Kind = 'c'
	Renew    Kind = 'n'
	Complete Kind = 'd'
	Release  Kind = 'r'
	Forget   Kind = 'f'
	Get      Kind = 'g'
)

// Request is a method's arguments. Those that its Kind does not take are zero.
type Request struct {
	Kind Kind
	dedupe.Claim
	Outcome []byte
}

// Letter returns the step's Kind, or 't' for a claim that may take over.
func (r *Request) Letter() byte {
	if r.TakeOver {
		return 't'
	}
	return byte(r.Kind)
}

// wouldChange reports whether the step has work to do on record.
func (r *Request) wouldChange(record dedupe.Record) bool {
	absent := record.State == dedupe.StateAbsent
	switch r.Kind {
	case Claim:
		return absent || r.TakeOver && record.State == dedupe.StateUnknown && record.Fingerprint == r.Fingerprint
	case Renew, Complete, Release:
		return !absent && record.State != dedupe.StateDone && record.Owner == r.Owner
	default:
		return r.Kind == Forget && !absent
	}
}

// Answer says that a step's condition held and its change was made,
// or else gives the live record that is there, if any. A store may pass over a step
// whose record is locked, and it is then sent again.
type Answer struct {
	Changed bool
	Locked  bool // The record could not even be read.
	Record  dedupe.Record
}

// Step is one request and its answer.
type Step = batch.Step[Request, Answer]

// Config says how a store applies its batches. See batch.Config.
type Config struct {
	Flush     func(ctx context.Context, steps []*Step) error
	Lanes     int
	Separable func(error) bool
}

// Steps has every method of a dedupe.Store but ListUnknown.
type Steps struct {
	batcher *batch.Batcher[Request, Answer]
}

// New returns Steps that go through cfg.Flush, and a function that waits for them and refuses more.
func New(cfg Config) (_ *Steps, closeSteps func()) {
	batcher := batch.New(batch.Config[Request, Answer]{
		Flush:     cfg.Flush,
		Lanes:     cfg.Lanes,
		Timeout:   Timeout,
		Size:      func(r *Request) int { return len(r.Outcome) },
		Separable: cfg.Separable,
	})
	return &Steps{batcher}, batcher.Close
}

// Claim implements dedupe.Store.
func (s *Steps) Claim(ctx context.Context, claim dedupe.Claim) (dedupe.Record, error) {
	answer, err := s.do(ctx, Request{Kind: Claim, Claim: claim})
	if answer.Changed {
		return dedupe.Record{State: dedupe.StateRunning, Format: dedupe.Format, Owner: claim.Owner, Fingerprint: claim.Fingerprint}, err
	}
	return answer.Record, err
}

// Renew implements dedupe.Store.
func (s *Steps) Renew(ctx context.Context, lease dedupe.Lease) error {
	return s.asOwner(ctx, Renew, lease, nil)
}

// Complete implements dedupe.Store.
func (s *Steps) Complete(ctx context.Context, lease dedupe.Lease, outcome []byte) error {
	return s.asOwner(ctx, Complete, lease, outcome)
}

// Release implements dedupe.Store.
func (s *Steps) Release(ctx context.Context, lease dedupe.Lease) error {
	return s.asOwner(ctx, Release, lease, nil)
}

// Get implements dedupe.Store.
func (s *Steps) Get(ctx context.Context, id dedupe.ID) (dedupe.Record, error) {
	answer, err := s.do(ctx, request(Get, dedupe.Lease{ID: id}, nil))
	return answer.Record, err
}

// Forget implements dedupe.Store.
func (s *Steps) Forget(ctx context.Context, id dedupe.ID) error {
	_, err := s.do(ctx, request(Forget, dedupe.Lease{ID: id}, nil))
	return err
}

// do sends a step until it is settled. Between tries it is in no batch, so it delays no other.
func (s *Steps) do(ctx context.Context, r Request) (Answer, error) {
	for pause := time.Millisecond; ; pause *= 2 {
		answer, err := s.batcher.Do(ctx, r)
		switch {
		case err != nil || answer.Changed || !answer.Locked && !r.wouldChange(answer.Record):
			return answer, err
		case pause > longestPause && r.Kind == Claim && answer.Record.State == dedupe.StateUnknown:
			return answer, nil // Its owner is probably committing. The caller waits, as for any other.
		case pause > longestPause:
			return Answer{}, errLocked
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return Answer{}, ctx.Err()
		}
	}
}

func (s *Steps) asOwner(ctx context.Context, kind Kind, lease dedupe.Lease, outcome []byte) error {
	answer, err := s.do(ctx, request(kind, lease, outcome))
	if err == nil && !answer.Changed && (answer.Record.State == dedupe.StateAbsent || answer.Record.Owner != lease.Owner) {
		return dedupe.ErrNotOwner
	}
	return err
}

func request(kind Kind, lease dedupe.Lease, outcome []byte) Request {
	return Request{Kind: kind, Claim: dedupe.Claim{Lease: lease}, Outcome: outcome}
}

// Record builds a live record from a store's columns. One in a newer format may have other sizes.
func Record(format int, owner, fingerprint, outcome []byte, leaseIsLive bool) dedupe.Record {
	record := dedupe.Record{State: dedupe.StateOf(len(outcome) > 0, leaseIsLive), Format: format, Outcome: outcome}
	copy(record.Owner[:], owner)
	copy(record.Fingerprint[:], fingerprint)
	return record
}
