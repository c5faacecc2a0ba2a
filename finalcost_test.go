package ginlimit_test

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginlimit/ginlimit"
)

func TestFinalCost(t *testing.T) {
	a := newApp(t, rate(10, minute), costInQuery, finalInQuery)
	assert.Equal(t, "10 2 60", a.get("/?cost=8&final=3").quota(), "headers show the estimate")
	assert.Equal(t, 7, a.peek(peer).Remaining)

	a.at(10 * second).get("/?final=0")
	assert.Len(t, a.history(peer), 1)

	a.at(20 * second).get("/?final=15")
	assert.Equal(t, ginlimit.Result{Limit: 10, Window: minute, RetryAfter: minute, ResetAfter: minute}, a.peek(peer), "overdrawn")
	assert.Equal(t, "429 RA 60", a.get("/?final=0").outcome())
	assert.Len(t, a.history(peer), 2, "a refusal has nothing to give back")
}

func TestFinalCostLeavesOtherChargesAlone(t *testing.T) {
	a := newApp(t, rate(5, minute), finalInQuery)
	a.engine.GET("/late", a.Handler(), func(*gin.Context) { a.at(minute).get("/") })
	a.engine.GET("/reset", a.Handler(), func(c *gin.Context) {
		require.NoError(t, a.Reset(c, peer))
		a.get("/")
	})
	a.get("/late?final=5")
	assert.Equal(t, 4, a.peek(peer).Remaining)
	a.get("/reset?final=0")
	assert.Equal(t, 4, a.peek(peer).Remaining)
}

func TestTheChargeStandsAfterAPanicOrANegativeCost(t *testing.T) {
	a := newApp(t, rate(5, minute), finalInQuery)
	a.engine.GET("/panic", gin.RecoveryWithWriter(io.Discard), a.Handler(), func(*gin.Context) { panic("boom") })
	assert.Equal(t, 500, a.get("/panic?final=0").Code)
	a.get("/?final=-1")
	a.get("/?final=-1")
	assert.Equal(t, 2, a.peek(peer).Remaining)
	require.Len(t, a.log.lines(), 1)
	assert.Contains(t, a.log.lines()[0], "negative")
}

func TestParallelGuessesCannotSlipThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, rate(5, 15*minute), ginlimit.WithFinalCost(func(c *gin.Context, charged int) int {
			if c.Writer.Status() == http.StatusUnauthorized {
				return charged
			}
			return 0
		}))
		var ran atomic.Int64
		checked := make(chan struct{})
		a.engine.GET("/wrong", a.Handler(), func(c *gin.Context) {
			ran.Add(1)
			<-checked
			c.Status(http.StatusUnauthorized)
		})
		for range 10 {
			require.Equal(t, 200, a.get("/").Code)
		}
		var guesses sync.WaitGroup
		for range 50 {
			guesses.Go(func() { a.get("/wrong") })
		}
		synctest.Wait()
		close(checked)
		guesses.Wait()
		assert.EqualValues(t, 5, ran.Load())
		assert.Equal(t, "429 RA 900", a.get("/").outcome())
	})
}

func TestEnforceRejectsFinalCost(t *testing.T) {
	var handled error
	a := newApp(t, finalInQuery, ginlimit.WithErrorHandler(func(_ *gin.Context, err error) { handled = err }))
	a.engine.GET("/enforce", enforcing(a.Limiter))
	a.get("/enforce?key=alice")
	assert.Equal(t, 503, a.get("/enforce?key=alice").Code)
	assert.ErrorContains(t, handled, "Enforce cannot apply WithFinalCost")
	assert.Len(t, a.log.lines(), 1)
	assert.Empty(t, a.history("alice"))
}
