package redislimit

import (
	_ "embed"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/redis/rueidis"

	"github.com/grpcguard/grpcguard/internal/batch"
	"github.com/grpcguard/grpcguard/internal/redisscript"
	"github.com/grpcguard/grpcguard/limiter/internal/backend"
	"github.com/grpcguard/grpcguard/limiter/internal/turns"
)

//go:embed buckets.lua
var source string

var script = redisscript.New(source)

// format follows the prefix in every key. It changes with the layout of a stored bucket.
const format = "v1:"

// wantsNoTurn, as a request's patience, keeps a refused take out of the line.
const wantsNoTurn = -time.Second

// A request is a take or, if it has a receipt, a refund.
type request struct {
	bucket
	cost     int
	patience time.Duration // until the caller's deadline
	receipt  backend.Receipt
}

type answer struct {
	backend.Decision
	receipt backend.Receipt
}

type step = batch.Step[request, answer]

// A group is the steps of one batch on one bucket, which the script reads and writes once.
type group struct {
	bucket
	steps []*step
}

func groupByBucket(steps []*step) []group {
	groups := make([]group, 0, len(steps))
	index := make(map[bucket]int, len(steps))
	for i, s := range steps {
		if g, seen := index[s.In.bucket]; seen {
			groups[g].steps = append(groups[g].steps, s)
		} else {
			index[s.In.bucket] = len(groups)
			groups = append(groups, group{s.In.bucket, steps[i : i+1 : i+1]})
		}
	}
	return groups
}

// encode writes the script's argument as little-endian doubles, with times in microseconds:
// the constants of hints, then for each key its limit and its steps.
func encode(prefix string, groups []group) redisscript.Call {
	keys := make([]string, len(groups))
	arg := appendDoubles(make([]byte, 0, 24+64*len(groups)), micros(turns.MaxHint), micros(turns.NoShow), micros(turns.Lateness))
	key := append(append(make([]byte, 0, 64), prefix...), format...)
	for i, g := range groups {
		keys[i] = string(base64.RawURLEncoding.AppendEncode(key, g.id[:]))
		arg = appendDoubles(arg, g.rule.Rate/1e6, float64(g.rule.Burst), micros(time.Since(g.rule.opened)), float64(len(g.steps)))
		for _, s := range g.steps {
			arg = appendDoubles(arg, float64(s.In.cost), micros(s.In.patience), float64(s.In.receipt.Time), math.Float64frombits(s.In.receipt.Mark))
		}
	}
	return redisscript.Call{Script: script, Keys: keys, Args: []string{rueidis.BinaryString(arg)}}
}

// The reply is the time as a double, then for each step one of these bytes and a double.
const (
	done   = iota // with the receipt's mark
	turn          // with the wait until the caller's turn
	noTurn        // with the wait until the tokens arrive

	timeSize, answerSize = 8, 9
)

// decode gives each step its answer.
func decode(result rueidis.RedisResult, groups []group) error {
	reply, err := result.AsBytes()
	if err != nil {
		return err
	}
	want := timeSize
	for _, g := range groups {
		want += answerSize * len(g.steps)
	}
	if len(reply) != want {
		return fmt.Errorf("the script's reply has %d bytes, not %d", len(reply), want)
	}
	now, reply := uint64(double(reply)), reply[timeSize:]
	for _, g := range groups {
		for _, s := range g.steps {
			switch value := double(reply[1:]); reply[0] {
			case done:
				s.Out.OK, s.Out.receipt = true, backend.Receipt{Time: now, Mark: math.Float64bits(value), Shared: true}
			case turn:
				s.Out.RetryAfter = time.Duration(value) * time.Microsecond
			case noTurn:
				s.Out.RetryAfter = max(time.Duration(value)*time.Microsecond, turns.Scatter(turns.MaxHint))
			}
			reply = reply[answerSize:]
		}
	}
	return nil
}

func appendDoubles(b []byte, values ...float64) []byte {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(v))
	}
	return b
}

func double(b []byte) float64 { return math.Float64frombits(binary.LittleEndian.Uint64(b)) }

func micros(d time.Duration) float64 { return float64(d.Microseconds()) }
