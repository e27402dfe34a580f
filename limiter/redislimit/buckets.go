package redislimit

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/grpcguard/grpcguard/limiter"
)

// buckets is the [limiter.Buckets] of one rule.
type buckets struct {
	limiter.Rule
	store  *Store
	local  limiter.Buckets
	opened time.Time
}

// bucket is one key under one rule. Its id is a hash, so that a caller's text
// sets neither a key's length nor its hash tag.
type bucket struct {
	rule *buckets
	id   [16]byte
}

func (b *buckets) bucket(key limiter.Call) bucket {
	text := strconv.AppendBool(append(make([]byte, 0, 256), byte(b.Scope)), key.Anonymous)
	for _, part := range [...]string{b.Name, key.Caller, key.Method} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return bucket{b, [16]byte(sum[:])}
}

func (b *buckets) Take(ctx context.Context, key limiter.Call, n int) (limiter.Decision, limiter.Receipt, error) {
	if err := ctx.Err(); err != nil {
		return limiter.Decision{}, limiter.Receipt{}, err
	}
	take := request{bucket: b.bucket(key), cost: n, patience: limiter.MaxHint}
	if deadline, ok := ctx.Deadline(); ok {
		take.patience = time.Until(deadline)
	}
	a, err := b.store.do(take)
	switch {
	case err == nil:
		return a.Decision, a.receipt, nil
	case b.store.cfg.FailClosed:
		return limiter.Decision{}, limiter.Receipt{}, fmt.Errorf("%w: %s", limiter.ErrUnavailable, err.Error()) // Its timeout is not the caller's.
	}
	return b.local.Take(ctx, key, n)
}

func (b *buckets) Refund(ctx context.Context, key limiter.Call, n int, receipt limiter.Receipt) {
	if !receipt.Shared {
		b.local.Refund(ctx, key, n, receipt)
		return
	}
	_, _ = b.store.do(request{bucket: b.bucket(key), cost: n, receipt: receipt}) // If it fails, the refill brings the tokens back.
}
