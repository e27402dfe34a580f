package redislimit

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/limiter/internal/backend"
	"github.com/grpcguard/grpcguard/limiter/internal/turns"
)

// buckets is the [backend.Buckets] of one tier of a rule, in Redis.
type buckets struct {
	backend.Rule
	store  *Store
	local  backend.Buckets // decides while Redis is down
	opened time.Time       // when this process got the limit; the script applies a changed one from then
}

// A bucket names one key of one rule. Its id is a hash, so that a caller's name can neither make
// the Redis key long nor choose its cluster slot with a {hash tag}.
type bucket struct {
	rule *buckets
	id   [16]byte
}

// bucket hashes the rule and the key. Each string is preceded by its length, so that different
// keys never give the same text. The result is stored in Redis, so it must not change within a format.
func (b *buckets) bucket(key backend.Key) bucket {
	text := strconv.AppendBool(append(make([]byte, 0, 256), byte(b.Scope)), key.Anonymous)
	for _, part := range [...]string{b.Name, key.Tier, key.Caller, key.Method} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return bucket{b, [16]byte(sum[:])}
}

func (b *buckets) Take(ctx context.Context, key backend.Key, n int) (backend.Decision, backend.Receipt, error) {
	patience := turns.MaxHint
	if deadline, ok := ctx.Deadline(); ok {
		patience = max(time.Until(deadline), 0)
	}
	a, err := b.ask(ctx, request{bucket: b.bucket(key), cost: n, patience: patience})
	if a.FellBack {
		a.Decision, a.receipt, err = b.local.Take(ctx, key, n)
		a.FellBack = true
	}
	return a.Decision, a.receipt, err
}

func (b *buckets) Try(ctx context.Context, key backend.Key, n int) (backend.Decision, error) {
	a, err := b.ask(ctx, request{bucket: b.bucket(key), cost: n, patience: wantsNoTurn})
	if a.FellBack {
		a.Decision, err = b.local.Try(ctx, key, n)
		a.FellBack = true
	}
	return a.Decision, err
}

// ask returns Redis's answer, or one with only FellBack set if the local buckets must decide.
func (b *buckets) ask(ctx context.Context, take request) (answer, error) {
	if err := ctx.Err(); err != nil {
		return answer{}, err
	}
	a, err := b.store.do(take)
	switch {
	case err == nil:
		return a, nil
	case b.store.cfg.FailClosed:
		// The cause is not wrapped, so that a timeout of Redis can't be mistaken for the caller's own deadline.
		return answer{}, fmt.Errorf("%w: %s", limiter.ErrStoreUnavailable, err.Error())
	}
	return answer{Decision: backend.Decision{FellBack: true}}, nil
}

func (b *buckets) Refund(ctx context.Context, key backend.Key, n int, receipt backend.Receipt) {
	if !receipt.Shared {
		b.local.Refund(ctx, key, n, receipt)
		return
	}
	_, _ = b.store.do(request{bucket: b.bucket(key), cost: n, receipt: receipt}) // If it fails, the refill brings the tokens back.
}
