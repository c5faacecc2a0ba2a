package e2e

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/internal/model"
)

var raceRates = []ginlimit.Rate{{Limit: 6, Window: 2 * time.Second}, {Limit: 14, Window: 10 * time.Second}}

// The operations of a history. A request is a charge, and then maybe a correction.
type (
	charge  struct{ id, cost int }
	correct struct{ id, final int }
	peek    struct{}
	reset   struct{}
	advance time.Duration
)

// state is the model's. Its slice is never changed in place.
type state struct {
	now     time.Duration
	entries []identified
}

type identified struct {
	id int
	model.Entry
}

func (s state) log() (log model.Log) {
	for _, e := range s.entries {
		log = append(log, &e.Entry)
	}
	return log
}

func step(before, input, output any) (legal bool, after any) {
	s := before.(state)
	switch op := input.(type) {
	case charge:
		fits := s.log().Fits(s.now, op.cost, raceRates)
		if fits {
			s.entries = append(slices.Clip(s.entries), identified{op.id, model.Entry{At: s.now, Cost: op.cost, Keep: model.Longest(raceRates)}})
		}
		return fits == output.(bool), s
	case correct:
		s.entries = slices.Clone(s.entries)
		if i := slices.IndexFunc(s.entries, func(e identified) bool { return e.id == op.id }); i >= 0 {
			s.entries[i].Correct(s.now, op.final)
		}
	case peek:
		return slices.EqualFunc(s.log().Usage(s.now, 1, raceRates), output.([]ginlimit.Result), func(u ginlimit.Usage, r ginlimit.Result) bool {
			return u == ginlimit.Usage{Remaining: r.Remaining, ResetAfter: r.ResetAfter, RetryAfter: r.RetryAfter}
		}), s
	case reset:
		s.entries = nil
	case advance:
		s.now += time.Duration(op)
	}
	return true, s
}

var slidingLog = porcupine.Model{
	Init: func() any { return state{} },
	Step: step,
	Equal: func(a, b any) bool {
		return a.(state).now == b.(state).now && slices.Equal(a.(state).entries, b.(state).entries)
	},
}

// recorder orders operations by a counter, and not by a clock.
type recorder struct {
	ticks atomic.Int64
	mu    sync.Mutex
	ops   []porcupine.Operation
}

// begin starts an operation, and returns the function that ends it.
func (r *recorder) begin(input any) (end func(output any)) {
	call := r.ticks.Add(1)
	runtime.Gosched()
	return func(output any) {
		op := porcupine.Operation{Input: input, Call: call, Output: output, Return: r.ticks.Add(1)}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ops = append(r.ops, op)
	}
}

func TestConcurrentHistoriesAreLinearizable(t *testing.T) {
	onEachStore(t, func(t *testing.T, opts []ginlimit.Option) {
		var now bareClock
		limiter, err := ginlimit.NewLimiter(append(opts, ginlimit.WithClock(&now), ginlimit.WithRates(raceRates...),
			ginlimit.WithKeyFunc(ginlimit.ByContext("key")),
			ginlimit.WithCost(func(c *gin.Context) int { return c.GetInt("cost") }),
			ginlimit.WithFinalCost(func(c *gin.Context, _ int) int { return c.GetInt("final") }))...)
		require.NoError(t, err)

		for round := range 40 {
			var history recorder
			for phase := range 5 {
				var callers sync.WaitGroup
				for caller := range 4 {
					random := rand.New(rand.NewPCG(uint64(round), uint64(phase*4+caller)))
					callers.Go(func() {
						for range 3 {
							act(t, limiter, strconv.Itoa(round), random, &history)
						}
					})
				}
				// A peek leaves no mark in Redis, so there an injected time read just
				// before it could still be applied just after.
				if strings.HasSuffix(t.Name(), "redis") {
					callers.Wait()
				}
				end := history.begin(advance(time.Second))
				now.elapsed.Add(int64(time.Second))
				end(nil)
				callers.Wait()
			}
			require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(slidingLog, history.ops, time.Minute), "round %d", round)
		}
	})
}

func act(t *testing.T, limiter *ginlimit.Limiter, key string, random *rand.Rand, history *recorder) {
	switch roll := random.IntN(20); {
	case roll == 0:
		end := history.begin(reset{})
		assert.NoError(t, limiter.Reset(t.Context(), key))
		end(nil)
	case roll < 7:
		end := history.begin(peek{})
		results, err := limiter.PeekAll(t.Context(), key)
		assert.NoError(t, err)
		end(results)
	default:
		id, cost, final := random.Int(), 1+random.IntN(2), random.IntN(4)
		var end func(any)
		router := gin.New()
		router.GET("/", func(c *gin.Context) {
			c.Set("key", key)
			c.Set("cost", cost)
			c.Set("final", final)
			end = history.begin(charge{id, cost})
		}, limiter.Handler(), func(*gin.Context) {
			end(true)
			end = history.begin(correct{id, final})
		})
		get(router, "/")
		end(false)
	}
}
