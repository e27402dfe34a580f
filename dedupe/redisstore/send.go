package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/internal/batchstore"
	"github.com/grpcguard/grpcguard/internal/redisscript"
)

//go:embed steps.lua
var source string

// A server at maxmemory refuses new claims, but work that holds a claim can still end it.
var (
	claimScript = redisscript.New(source)
	ownerScript = redisscript.New("#!lua flags=allow-oom\n" + source)
)

// send applies a batch in one round trip.
func (s *Store) send(ctx context.Context, steps []*batchstore.Step) error {
	var claims, others []*batchstore.Step
	for _, step := range steps {
		if step.In.Kind == batchstore.Claim {
			claims = append(claims, step)
		} else {
			others = append(others, step)
		}
	}
	var (
		calls  []redisscript.Call
		groups [][]*batchstore.Step
	)
	add := func(script *redisscript.Script, steps []*batchstore.Step) {
		for group := range slices.Chunk(steps, redisscript.KeysPerCall(s.client)) {
			call := redisscript.Call{Script: script, Keys: make([]string, len(group)), Args: make([]string, 0, 4*len(group))}
			for i, step := range group {
				call.Keys[i], call.Args = s.name(&step.In.ID), appendArgs(call.Args, &step.In)
			}
			calls, groups = append(calls, call), append(groups, group)
		}
	}
	add(ownerScript, others)
	add(claimScript, claims)

	for i, result := range redisscript.Run(ctx, s.client, calls) {
		now, answers, err := readReply(result, len(groups[i]))
		for j, step := range groups[i] {
			if step.Err = err; err == nil {
				step.Out, step.Err = readAnswer(answers[j], now)
			}
		}
	}
	return nil
}

func appendArgs(args []string, r *batchstore.Request) []string {
	const format = string(rune(dedupe.Format))
	var data string
	lifetime := r.Duration + r.TTL
	switch r.Kind {
	case batchstore.Claim:
		data = format + string(r.Owner[:]) + string(r.Fingerprint[:]) + string(unfinished) + string(r.Key.Bytes())
	case batchstore.Complete:
		data, lifetime = format+string(r.Owner[:])+string(r.Outcome), r.TTL
	default:
		data = format + string(r.Owner[:])
	}
	return append(args, string([]byte{r.Letter()}), millis(r.Duration), millis(max(lifetime, 1)), data)
}

// millis rounds up, so that no lease or record ends early.
func millis(d time.Duration) string {
	return strconv.FormatInt((d + time.Millisecond - 1).Milliseconds(), 10)
}

func readReply(result rueidis.RedisResult, steps int) (now time.Time, answers []rueidis.RedisMessage, err error) {
	reply, err := result.ToArray()
	if err != nil {
		return now, nil, err
	}
	if len(reply) != steps+1 {
		return now, nil, fmt.Errorf("redisstore: %d answers to %d steps", len(reply)-1, steps)
	}
	clock, err := reply[0].AsInt64()
	return time.UnixMilli(clock), reply[1:], err
}

func readAnswer(answer rueidis.RedisMessage, now time.Time) (batchstore.Answer, error) {
	if answer.IsInt64() {
		changed, err := answer.AsBool()
		return batchstore.Answer{Changed: changed}, err
	}
	value, err := answer.ToString()
	if err != nil && strings.HasPrefix(err.Error(), "OOM") {
		err = fmt.Errorf("%w: %w", dedupe.ErrStoreFull, err)
	}
	if err != nil {
		return batchstore.Answer{}, err
	}
	r, err := parseRecord(value)
	return batchstore.Answer{Record: batchstore.Record(r.format, r.owner, r.fingerprint, r.outcome, r.leaseEnd.After(now))}, err
}
