package redisstore

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/batchstore"
	"github.com/grpcguard/grpcguard/internal/redisscript"
)

const scanCount = 256

// ListUnknown yields the unknown records. It scans every key on each primary, and may yield a record twice.
func (s *Store) ListUnknown(ctx context.Context) iter.Seq2[dedupe.Unresolved, error] {
	type cursor struct {
		left []primary
		scan uint64
	}
	return batchstore.List(func(c *cursor) (found []dedupe.Unresolved, more bool, err error) {
		if c.left == nil {
			if c.left, err = primaries(ctx, s.client); err != nil {
				return nil, false, err
			}
		}
		node := c.left[0].client
		page, err := node.Do(ctx, node.B().Scan().Cursor(c.scan).Match(s.prefix+"*").Count(scanCount).Build()).AsScanEntry()
		if err != nil {
			return nil, false, err
		}
		if c.scan = page.Cursor; c.scan == 0 {
			c.left = c.left[1:]
		}
		// Skip names of another length. They belong to a store whose prefix begins with ours.
		length := len(s.name(&dedupe.ID{}))
		found, err = s.unknownAmong(ctx, slices.DeleteFunc(page.Elements, func(name string) bool { return len(name) != length }))
		return found, len(c.left) > 0, err
	})
}

// unknownAmong reads the records with these names, and returns the unknown ones.
func (s *Store) unknownAmong(ctx context.Context, names []string) (found []dedupe.Unresolved, err error) {
	var calls []redisscript.Call
	for keys := range slices.Chunk(names, redisscript.KeysPerCall(s.client)) {
		calls = append(calls, redisscript.Call{Script: script, Keys: keys, Args: []string{"u"}})
	}
	for i, result := range redisscript.Run(ctx, s.client, calls) {
		answers, err := readAnswers(result, len(calls[i].Keys))
		if err != nil {
			return nil, err
		}
		for _, answer := range answers {
			if answer.IsInt64() {
				continue
			}
			r, err := readRecord(answer)
			if err != nil {
				return nil, err
			}
			if r.key == nil || r.leaseLeft > 0 {
				continue
			}
			key, err := dedupe.ParseKey(r.key)
			if err != nil {
				return nil, err
			}
			found = append(found, dedupe.Unresolved{Key: key, Since: time.Now().Add(r.leaseLeft)})
		}
	}
	return found, nil
}
