package redisstore_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/internal/redistest"
	"github.com/ginlimit/ginlimit/redisstore"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	logging.Disable()
	if addr := os.Getenv(replicaEnv); addr != "" {
		serveReplica(addr)
		return
	}
	os.Exit(m.Run())
}

// patient keeps a busy test machine from looking like an outage.
var patient = redisstore.WithTimeout(time.Minute)

var failClosed = ginlimit.WithFailureMode(ginlimit.FailClosed)

func rate(limit int, window time.Duration) ginlimit.Option {
	return ginlimit.WithRates(ginlimit.Rate{Limit: limit, Window: window})
}

// replica is a limiter named "api" on GET /, keyed by the query.
type replica struct {
	*ginlimit.Limiter
	t      *testing.T
	engine *gin.Engine
	mu     sync.Mutex
	last   ginlimit.Event
}

func newReplica(t *testing.T, store ginlimit.Store, opts ...ginlimit.Option) *replica {
	r := &replica{t: t, engine: gin.New()}
	var err error
	r.Limiter, err = ginlimit.NewLimiter(append([]ginlimit.Option{
		ginlimit.WithStore(store), ginlimit.WithName("api"), ginlimit.WithLogger(slog.New(slog.DiscardHandler)),
		ginlimit.WithKeyFunc(func(c *gin.Context) (string, error) { return c.Query("key"), nil }),
		ginlimit.WithObserver(func(_ context.Context, e ginlimit.Event) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.last = e
		}),
	}, opts...)...)
	require.NoError(t, err)
	r.engine.GET("/", r.Handler())
	return r
}

func (r *replica) get(key string) int {
	response := httptest.NewRecorder()
	r.engine.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/?key="+key, nil))
	return response.Code
}

func (r *replica) codes(times int, key string) (codes []int) {
	for range times {
		codes = append(codes, r.get(key))
	}
	return codes
}

func (r *replica) allow(key string) ginlimit.Result {
	r.t.Helper()
	result, err := r.Allow(r.t.Context(), key)
	require.NoError(r.t, err)
	return result
}

// awaitShared waits until the store decides for key again, and spends nothing.
func (r *replica) awaitShared(key string) {
	redistest.Await(r.t, "shared limiting", func() bool {
		_, err := r.History(r.t.Context(), key)
		return err == nil
	})
}

// atOnce makes calls in parallel, and counts their results.
func atOnce(calls int, call func(i int) int) map[int]int {
	var mu sync.Mutex
	var callers sync.WaitGroup
	counts := map[int]int{}
	for i := range calls {
		callers.Go(func() {
			result := call(i)
			mu.Lock()
			defer mu.Unlock()
			counts[result]++
		})
	}
	callers.Wait()
	return counts
}

func keyNames(t *testing.T, server *redistest.Server) []string {
	names, err := server.Admin.Keys(t.Context(), "*").Result()
	require.NoError(t, err)
	return names
}

// commandHook stands between a client and its server.
type commandHook func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error

func (commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h(ctx, cmd, next) }
}

func (commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
