package main

import (
	"cmp"
	"context"
	"time"

	"github.com/go-redis/redis_rate/v10"

	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/limiter/redislimit"
)

// redisRate is so slow that keys live on between takes, and both sides read and write real state.
const redisRate = 1

func redisLimitSpread() row { return redisLimit("redis-limit-spread", 2.5, 64, 10_000) }

func redisLimitHot() row { return redisLimit("redis-limit-hot", 5, 64, 1) }

func redisLimitLone() row { return lone(redisLimit("redis-limit", 0.9, 1, 10_000)) }

// A redisTaker sets one side up on a server, and returns its take.
type redisTaker func(*turn, *testserver.Redis) (func(key string) error, error)

func redisLimit(name string, target float64, callers, size int) row {
	play := func(setUp redisTaker) func(*turn) error {
		return func(t *turn) error {
			// Limits need no persistence.
			server, err := startServer(t, func() (*testserver.Redis, error) { return testserver.StartRedisWith("--appendonly", "no") })
			if err != nil {
				return err
			}
			take, err := setUp(t, server)
			if err != nil {
				return err
			}
			names := randomKeys(size, 16)
			_, err = t.throughput(unlimited, func(caller, n int) error { return take(names.at((caller*size/callers + n) % size)) })
			return err
		}
	}
	return row{name: name, target: target, callers: callers, ours: play(ourRedisLimit), peers: []side{{"go-redis/redis_rate", play(redisRateLimit)}}}
}

func ourRedisLimit(t *turn, server *testserver.Redis) (func(string) error, error) {
	client, err := t.rueidisClient(server)
	if err != nil {
		return nil, err
	}
	// A take that memory decided would flatter the figure, so an outage fails the run.
	store, err := redislimit.New(client, redislimit.Config{FailClosed: true, Timeout: 5 * time.Second})
	if err != nil {
		return nil, err
	}
	t.closeLater(store)
	rule := limiter.Rule{Name: "bench", Scope: limiter.PerCaller, Limit: limiter.Limit{Rate: redisRate, Burst: plenty}}
	rules, err := limiter.NewRules([]limiter.Rule{rule}, limiter.RulesConfig{Store: store})
	return func(key string) error {
		verdict, err := rules.Take(context.Background(), limiter.Call{Caller: key}, 1)
		return cmp.Or(err, admitted(verdict.OK))
	}, err
}

func redisRateLimit(t *turn, server *testserver.Redis) (func(string) error, error) {
	l := redis_rate.NewLimiter(t.goRedisClient(server))
	return func(key string) error {
		result, err := l.Allow(context.Background(), key, redis_rate.Limit{Rate: redisRate, Burst: plenty, Period: time.Second})
		if err != nil {
			return err
		}
		return admitted(result.Allowed == 1)
	}, nil
}
