package redisstore_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/redisstore"
)

var errAnswered = errors.New("answered")

// stalledStore returns a store whose client reaches no server: each script call
// takes delay on the bubble's clock, ignoring its context as go-redis does.
func stalledStore(t *testing.T, delay time.Duration) (store *redisstore.Store, batchSizes func() []int) {
	var mu sync.Mutex
	var sizes []int
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	t.Cleanup(func() {
		<-time.After(2 * delay)
		assert.NoError(t, client.Close())
	})
	client.AddHook(commandHook(func(_ context.Context, cmd redis.Cmder, _ redis.ProcessHook) error {
		mu.Lock()
		sizes = append(sizes, cmd.Args()[2].(int))
		mu.Unlock()
		<-time.After(delay)
		return errAnswered
	}))
	return redisstore.New(client), func() []int {
		mu.Lock()
		defer mu.Unlock()
		return sizes
	}
}

// waitOf makes a call, and returns how many milliseconds it took to get want.
func waitOf(t *testing.T, store *redisstore.Store, want error) func(int) int {
	return func(i int) int {
		start := time.Now()
		assert.ErrorIs(t, store.Reset(t.Context(), ginlimit.Request{Name: "api", Key: strconv.Itoa(i)}), want)
		return int(time.Since(start).Milliseconds())
	}
}

func TestWaitingCallersShareACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, sizes := stalledStore(t, 4*time.Millisecond)
		assert.Equal(t, map[int]int{4: 1}, atOnce(1, waitOf(t, store, errAnswered)), "nobody waits for a batch to fill")
		assert.Equal(t, map[int]int{4: 2, 8: 12}, atOnce(14, waitOf(t, store, errAnswered)))
		assert.Equal(t, []int{1, 1, 1, 12}, sizes())
	})
}

func TestASlowRedisLeavesGatheredCallersTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := stalledStore(t, 80*time.Millisecond)
		assert.Equal(t, map[int]int{80: 2, 90: 8}, atOnce(10, waitOf(t, store, errAnswered)))
	})
}

func TestTheTimeoutHoldsWhenTheClientIgnoresIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, sizes := stalledStore(t, time.Hour)
		assert.Equal(t, map[int]int{100: 300}, atOnce(300, waitOf(t, store, context.DeadlineExceeded)))
		synctest.Wait()
		assert.Subset(t, sizes(), []int{1, 16})
		assert.Subset(t, []int{1, 16, 10}, sizes())

		sent := len(sizes())
		atOnce(1, waitOf(t, store, context.DeadlineExceeded))
		assert.Len(t, sizes(), sent+1, "calls that hang hold up no later one")
	})
}
