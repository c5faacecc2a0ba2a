package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/internal/redistest"
	"github.com/ginlimit/ginlimit/redisstore"
)

const (
	soakReplicas = 3
	soakLimit    = 50
	soakWindow   = 5 * time.Second
	soakHotKeys  = 20
	soakHeapCap  = 256 << 20
	soakRounds   = 20 // each has one outage
)

// ledger holds a round's admissions of the hot keys, by who decided them.
type ledger struct {
	mu   sync.Mutex
	logs map[[2]string][]admission
}

func (l *ledger) add(a admission, key string, deciders ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, decider := range deciders {
		l.logs[[2]string{decider, key}] = append(l.logs[[2]string{decider, key}], a)
	}
}

// audit returns the most that each decider surely admitted for one key in one
// window, and forgets all but the last two windows.
func (l *ledger) audit(now time.Duration) map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	most := map[string]int{}
	for id, log := range l.logs {
		for _, last := range log {
			count := 0
			for _, a := range log {
				if a.answered <= last.answered && a.sent > last.answered-soakWindow {
					count++
				}
			}
			most[id[0]] = max(most[id[0]], count)
		}
		l.logs[id] = slices.DeleteFunc(log, func(a admission) bool { return a.answered < now-2*soakWindow })
		if len(l.logs[id]) == 0 { // each restart of Redis brings new deciders
			delete(l.logs, id)
		}
	}
	return most
}

// soak sends mixed load to one memory limiter and three Redis replicas, while in turn
// the process is starved, a key floods, and Redis freezes or restarts.
// It fails if an admission passes a
// documented bound, or if the heap or the goroutines keep growing.
func soak(length time.Duration) {
	debug.SetMemoryLimit(soakHeapCap)
	server, start := startRedis(), time.Now()
	book := &ledger{logs: map[[2]string][]admission{}}
	var requests, local, restarts atomic.Int64
	var done atomic.Bool

	engine := gin.New()
	for i := range soakReplicas + 1 {
		store := ginlimit.Store(ginlimit.NewMemoryStore())
		if i > 0 {
			store = redisstore.New(server.Client())
		}
		record := func(c context.Context, e ginlimit.Event) {
			if requests.Add(1); e.Local {
				local.Add(1)
			}
			if !e.Result.Allowed || e.Key[0] != 'h' {
				return
			}
			a := admission{c.(*gin.Context).GetDuration("sent"), time.Since(start)}
			if i == 0 {
				book.add(a, e.Key, "memory")
				return
			}
			life := " " + strconv.FormatInt(restarts.Load(), 10) // of Redis's data
			if book.add(a, e.Key, "all replicas", "one replica "+strconv.Itoa(i)+life); !e.Local {
				book.add(a, e.Key, "Redis"+life)
			}
		}
		engine.GET("/"+strconv.Itoa(i)+"/:key", func(c *gin.Context) { c.Set("sent", time.Since(start)) }, soakLimiter(store, record).Handler())
	}

	request := func(key string) {
		response := httptest.NewRecorder()
		engine.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/"+strconv.Itoa(rand.IntN(soakReplicas+1))+"/"+key, nil))
		expect(response.Code == http.StatusOK || response.Code == http.StatusTooManyRequests, "status %d", response.Code)
	}
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for !done.Load() && time.Since(start) < 2*length {
				request([]string{"h" + strconv.Itoa(rand.IntN(soakHotKeys)), "w" + strconv.Itoa(rand.IntN(5000)), "n" + strconv.Itoa(rand.Int())}[rand.IntN(3)])
				time.Sleep(200 * time.Microsecond)
			}
		})
	}

	var heaps, goroutines []float64
	worst := map[string]int{}
	for round := range soakRounds {
		sixth := length / soakRounds / 6
		before, block := local.Load(), make([]byte, 1<<20)
		during(30, 0, func(int) { sha256.Sum256(block) }, func() { time.Sleep(sixth) })
		during(2000, time.Millisecond, func(int) { request("h0") }, func() { time.Sleep(sixth) })
		expect(local.Load() == before, "starvation or a flood made an outage")
		inOutage := soakOutage(server, round%2 == 1, sixth, &restarts)
		time.Sleep(3 * sixth)
		heaps, goroutines = append(heaps, liveHeap()/(1<<20)), append(goroutines, float64(max(inOutage, runtime.NumGoroutine())))
		for decider, most := range book.audit(time.Since(start)) {
			kind := strings.TrimRight(decider, " 0123456789")
			worst[kind] = max(worst[kind], most)
		}
		fmt.Printf("%4.0f s  %9d requests, %8d local  heap %5.1f MiB  goroutines %3.0f\n",
			time.Since(start).Seconds(), requests.Load(), local.Load(), heaps[round], goroutines[round])
	}
	done.Store(true)
	callers.Wait()

	for _, decider := range slices.Sorted(maps.Keys(worst)) {
		bound := soakLimit
		if decider == "all replicas" {
			bound = (soakReplicas + 1) * soakLimit // each replica, and Redis after a restart
		}
		fmt.Printf("%s: at most %d in a window, bound %d\n", decider, worst[decider], bound)
		expect(worst[decider] >= soakLimit/2 && worst[decider] <= bound, "%s is out of bounds", decider)
	}
	for _, series := range [][]float64{heaps, goroutines} {
		expect(slices.Max(series[soakRounds/2:]) <= 1.5*slices.Max(series[:soakRounds/2]), "still growing: %v", series)
	}
}

// soakLimiter charges hot keys 1, and varies and corrects the others' costs.
func soakLimiter(store ginlimit.Store, record func(context.Context, ginlimit.Event)) *ginlimit.Limiter {
	vary := func(c *gin.Context, least int) int {
		if c.Param("key")[0] == 'h' {
			return 1
		}
		return least + rand.IntN(3)
	}
	return backend{store: func() ginlimit.Store { return store }}.limiter(
		ginlimit.WithRates(per(30, time.Second), per(soakLimit, soakWindow)),
		ginlimit.WithKeyFunc(func(c *gin.Context) (string, error) { return c.Param("key"), nil }),
		ginlimit.WithCost(func(c *gin.Context) int { return vary(c, 1) }),
		ginlimit.WithFinalCost(func(c *gin.Context, _ int) int { return vary(c, 0) }),
		ginlimit.WithObserver(record), ginlimit.WithLogger(slog.New(slog.DiscardHandler)))
}

// soakOutage returns the number of goroutines at the outage's end.
func soakOutage(server *redistest.Server, restart bool, length time.Duration, restarts *atomic.Int64) int {
	if restart {
		server.Kill()
		defer server.Restart()
		defer restarts.Add(1)
	} else {
		server.Freeze()
		defer server.Thaw()
	}
	time.Sleep(length)
	return runtime.NumGoroutine()
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}
