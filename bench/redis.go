package main

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/internal/redistest"
	"github.com/ginlimit/ginlimit/redisstore"
)

func on(client redis.UniversalClient) backend {
	return backend{store: func() ginlimit.Store { return patientStore(client) }}
}

var redisLimiters = []struct {
	name    string
	connect func(redis.UniversalClient) (decide func(key string))
}{
	{"ginlimit", func(client redis.UniversalClient) func(string) {
		limiter := on(client).limiter(ginlimit.WithLimit(roomy))
		return func(key string) { allow(limiter, key) }
	}},
	{"ulule/limiter", func(client redis.UniversalClient) func(string) {
		limiter := ulule.New(must(ululeredis.NewStore(client)), ulule.Rate{Limit: roomy, Period: time.Minute})
		return func(key string) { must(limiter.Get(ctx, key)) }
	}},
	{"go-redis/redis_rate", func(client redis.UniversalClient) func(string) {
		// At a roomier rate, its arithmetic would round each charge to nothing and skip the write.
		limiter := redis_rate.NewLimiter(client)
		return func(key string) { must(limiter.Allow(ctx, key, redis_rate.PerHour(10_000_000))) }
	}},
}

func redisScenarios() []scenario {
	single := func() redis.UniversalClient { return startRedis().Client() }
	cluster := func() redis.UniversalClient {
		client, _ := redistest.StartCluster(&servers, 3)
		return client
	}
	race := func(name string, connect func() redis.UniversalClient, callers, keyCount int) scenario {
		s := scenario{name: "redis peers/" + name, rival: true}
		for _, limiter := range redisLimiters {
			s.contenders = append(s.contenders, contender{limiter.name, func() sample {
				decide, keys := limiter.connect(connect()), shuffled(keyCount, 4, ipv4)
				got := load{callers: callers, warm: 1000, atLeast: 5000 * callers, caller: func() func(int) {
					return func(i int) { decide(keys.at(i)) }
				}}.measure()
				return append(got, figure{1e9 / got[0].Value, "a second"})
			}})
		}
		return s
	}
	return []scenario{
		race("64 callers, 10,000 keys", single, 64, 10_000),
		race("64 callers, one key", single, 64, 1),
		race("a lone caller", single, 1, 10_000),
		race("Cluster, 64 callers", cluster, 64, 10_000),
		race("Cluster, a lone caller", cluster, 1, 10_000),
		{name: "redis/server time on a full log", contenders: []contender{
			serverTime(10, true), serverTime(70_000, true), serverTime(10, false), serverTime(70_000, false),
		}},
		{name: "redis/memory", contenders: []contender{
			redisMemory(50_000, 1), redisMemory(10_000, 10), redisMemory(1000, 100), redisMemory(100, 1000), redisMemory(2, 70_000),
		}},
		{name: "redis/outage", contenders: []contender{
			outage("frozen", (*redistest.Server).Freeze, (*redistest.Server).Thaw),
			outage("killed", (*redistest.Server).Kill, (*redistest.Server).Restart),
		}},
	}
}

func info(server *redistest.Server, section, pattern string) float64 {
	match := regexp.MustCompile(pattern + `([\d.]+)`).FindStringSubmatch(must(server.Admin.Info(ctx, section).Result()))
	return must(strconv.ParseFloat(match[1], 64))
}

func serverTime(size int, admit bool) contender {
	return contender{strconv.Itoa(size) + map[bool]string{true: ", admitted", false: ", refused"}[admit], func() sample {
		server := startRedis()
		decide := on(server.Client()).fullLog(size, admit)
		check(server.Admin.ConfigResetStat(ctx).Err())
		for i := range 10_000 {
			decide(i)
		}
		return sample{{info(server, "commandstats", `cmdstat_evalsha:.*usec_per_call=`), "µs"}}
	}}
}

// redisMemory is the growth of used_memory, with Redis's own tables.
func redisMemory(keys, entries int) contender {
	return contender{"logs of " + strconv.Itoa(entries), func() sample {
		server := startRedis()
		fill := func(first, keys, entries int) {
			client := server.Client()
			limiter := on(client).limiter(ginlimit.WithLimit(roomy), ginlimit.WithWindow(time.Hour))
			for i := range keys * entries {
				allow(limiter, ipv4(first+i%keys))
			}
			check(client.Close())
			time.Sleep(time.Second) // for Redis to finish rehashing
		}
		fill(keys, 1, 100)
		before := info(server, "memory", "used_memory:")
		fill(0, keys, entries)
		perKey := (info(server, "memory", "used_memory:") - before) / float64(keys)
		return sample{{perKey, "B a key"}, {perKey / float64(entries), "B an entry"}}
	}}
}

// outage is three to four seconds without Redis, under default settings and steady load.
func outage(name string, begin, end func(*redistest.Server)) contender {
	return contender{name, func() sample {
		server := startRedis()
		var shared, done atomic.Bool
		limiter := backend{store: func() ginlimit.Store { return redisstore.New(server.Client()) }}.limiter(
			ginlimit.WithLogger(slog.New(slog.DiscardHandler)), observe(func(e ginlimit.Event) { shared.Store(!e.Local) }))

		slowest := make([]time.Duration, 64)
		var callers sync.WaitGroup
		for i := range slowest {
			callers.Go(func() {
				for !done.Load() {
					start := time.Now()
					allow(limiter, ipv4(i))
					slowest[i] = max(slowest[i], time.Since(start))
					time.Sleep(time.Millisecond)
				}
			})
		}
		time.Sleep(200 * time.Millisecond)
		begin(server)
		time.Sleep(3*time.Second + rand.N(time.Second))
		back := time.Now()
		end(server)
		redistest.Await(&servers, "shared limiting", shared.Load)
		recovery := time.Since(back)
		done.Store(true)
		callers.Wait()
		return sample{{slices.Max(slowest).Seconds() * 1000, "ms slowest request"}, {recovery.Seconds() * 1000, "ms to share again"}}
	}}
}

func observe(observer func(ginlimit.Event)) ginlimit.Option {
	return ginlimit.WithObserver(func(_ context.Context, e ginlimit.Event) { observer(e) })
}
