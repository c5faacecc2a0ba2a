package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/require"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/internal/redistest"
	"github.com/ginlimit/ginlimit/redisstore"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	os.Exit(m.Run())
}

// onEachStore runs test with the options for a limiter on an empty store, and
// with no fallback to hide the store's errors.
func onEachStore(t *testing.T, test func(t *testing.T, store []ginlimit.Option)) {
	options := func(store ginlimit.Store) []ginlimit.Option {
		return []ginlimit.Option{ginlimit.WithStore(store), ginlimit.WithName("api"), ginlimit.WithFailureMode(ginlimit.FailClosed)}
	}
	t.Run("memory", func(t *testing.T) { test(t, options(ginlimit.NewMemoryStore())) })
	t.Run("redis", func(t *testing.T) {
		test(t, options(redisstore.New(redistest.Start(t).Client(), redisstore.WithTimeout(time.Minute))))
	})
}

// bareClock is for long tests: the mock sleeps a millisecond at each step.
type bareClock struct{ elapsed atomic.Int64 }

func (c *bareClock) Now() time.Time { return time.Unix(0, c.elapsed.Load()) }

func get(handler http.Handler, target string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, target, nil))
	return response
}

// skipUnlessCI skips a test that lacks something, which in CI is a failure.
func skipUnlessCI(t *testing.T, advice string) {
	require.NotEqual(t, "true", os.Getenv("CI"), advice)
	t.Skip(advice)
}

func need(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil {
		skipUnlessCI(t, program+" is not on PATH: install it")
	}
}
