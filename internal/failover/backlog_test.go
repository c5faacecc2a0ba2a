package failover_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/internal/failover"
)

var roomy = ginlimit.WithLimit(1_000_000)

func TestABacklogGoesInBoundedBatchesAheadOfADecision(t *testing.T) {
	for entries, shared := range map[int]bool{4096: true, 4097: false} {
		withServer(t, func(t *testing.T, s *server) {
			a := s.start(t, roomy)
			a.fail(errAway)
			a.admitted(entries)
			a.fail(nil)
			decides := a.sent(&a.decides, func() { assert.Equal(t, 1_000_000-entries-1, a.allowN(1).Remaining) })
			assert.Equal(t, shared, decides == 1, "a call waits for four batches")
			pass(250 * ms)
			assert.Equal(t, []int{entries + 1, 1024}, []int{s.used(), a.largestBatch})
		})
	}
}

func TestEveryKeyIsReplayedAndAFailingStoreIsNotHammered(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		const keys = 60_000
		a := s.start(t, roomy)
		a.fail(errAway)
		a.spread("", keys)
		assert.Equal(t, 4*4*32, a.sent(&a.batches, func() { pass(time.Second) }), "four passes, of four lots")
		a.fail(nil)
		assert.Equal(t, keys, a.sent(&a.batches, func() { pass(250 * ms) }))
		assert.Len(t, s.logs, keys)
		assert.False(t, a.store.Replaying(), "nothing is left running")
	})
}

func TestWhatHasRunOutOrCannotBeToldIsDropped(t *testing.T) {
	for wait, want := range map[time.Duration]int{time.Minute - 1: 1, time.Minute: 0} {
		withServer(t, func(t *testing.T, s *server) {
			a := s.start(t, roomy)
			a.reserve(5)
			settle := a.reserve(5)
			a.fail(errAway)
			settle(0)
			a.allowN(3)
			time.Sleep(wait)
			a.fail(nil)
			a.peek()
			assert.Equal(t, 10-want*(5-3), s.used())
		})
	}
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy)
		a.fail(fmt.Errorf("%w", failover.ErrGone))
		a.spread("", 20)
		assert.Equal(t, 20, a.sent(&a.batches, func() { pass(time.Minute / 2) }))
	})
}

func TestALateChargeIsLoweredWhereverItHasGotTo(t *testing.T) {
	for _, final := range []int{0, 2} {
		for _, when := range []time.Duration{0, 260 * ms, time.Second} { // waiting, on its way, and landed
			withServer(t, func(t *testing.T, s *server) {
				a := s.start(t, roomy)
				a.fail(errAway)
				a.allowN(1)
				settle := a.reserve(9)
				a.allowN(1)
				a.set(func() { a.err, a.there = nil, 20*ms })
				pass(when)
				settle(final)
				pass(time.Second)
				assert.Equal(t, 2+final, s.used(), when)
			})
		}
	}
}

func TestAResetWaitsForABatchOnItsWay(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy)
		a.fail(errAway)
		a.allowN(1)
		a.set(func() { a.err, a.there = nil, 20*ms })
		pass(260 * ms)
		a.set(func() { a.there = 0 })
		require.NoError(t, a.limiter.Reset(t.Context(), "alice"))
		pass(time.Second)
		assert.Zero(t, s.used())
	})
}

func TestRefundsGatherOnlyOnABusyKey(t *testing.T) {
	for entries, late := range map[int]time.Duration{127: 0, 128: 12800 * time.Microsecond, 2500: 200 * ms} {
		withServer(t, func(t *testing.T, s *server) {
			a := s.start(t, roomy)
			settles := []func(int){a.reserve(1), a.reserve(1), a.reserve(1)}
			a.admitted(entries - 3)
			for _, settle := range settles {
				settle(0)
			}
			if late > 0 {
				pass(late - 1)
				assert.Equal(t, entries-1, s.used())
				assert.Equal(t, 1, a.sent(&a.batches, func() { pass(1) }))
			}
			assert.Equal(t, entries-3, s.used())
		})
	}
}

func TestSteadyRefundsHoldNobodyUp(t *testing.T) {
	const trip = 40 * ms
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy)
		a.set(func() { a.there = trip })
		var callers sync.WaitGroup
		for i := range 300 {
			a.fail(map[bool]error{true: errAway}[i/30 == 3])
			callers.Go(func() {
				var settle func(int)
				assert.LessOrEqual(t, took(func() { settle = a.reserve(2) }), 5*trip)
				assert.LessOrEqual(t, took(func() { settle(1) }), 2*trip)
			})
			pass(10 * ms)
		}
		assert.Equal(t, trip, took(func() { a.peek() }), "the key has caught up")
		callers.Wait()
		pass(time.Second)
		assert.Equal(t, 300, s.used())
	})
}

func TestALateChargeThatIsGivenBackIsNeverSent(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy)
		a.fail(errAway)
		a.reserve(5)(0)
		a.fail(nil)
		assert.Zero(t, a.sent(&a.batches, func() { pass(time.Second) }))
	})
}

func TestUnderFailClosedOnlyWhatWasSpentIsOwed(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy, ginlimit.WithFailureMode(ginlimit.FailClosed))
		a.fail(errAway)
		assert.ErrorIs(t, a.charge(5), errAway)
		assert.Nil(t, a.reserve(2))
		a.fail(nil)
		pass(time.Second)
		assert.Equal(t, 5, s.used())
	})
}

func TestARefundReturnsOnceItHasLanded(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy)
		settles := []func(int){a.reserve(1), a.reserve(1), a.reserve(1)}
		a.set(func() { a.there = 20 * ms })
		go settles[0](0)
		pass(0)
		var callers sync.WaitGroup
		for _, settle := range settles[1:] {
			callers.Go(func() {
				settle(0)
				assert.Zero(t, s.used())
			})
		}
		callers.Wait()
	})
}

func TestARefundThatAResetDropsReturnsOnceTheResetHasLanded(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy)
		first, second := a.reserve(1), a.reserve(1)
		a.set(func() { a.there = 20 * ms })
		go first(0)
		pass(0)
		time.AfterFunc(ms, func() { assert.NoError(t, a.limiter.Reset(t.Context(), "alice")) })
		second(0)
		assert.Zero(t, s.used())
	})
}

func TestARefundGoesAtOnceWhenTheGatheringIsOver(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy)
		first, second := a.reserve(1), a.reserve(1)
		a.admitted(198)
		first(0)
		pass(20 * ms)
		a.set(func() { a.there = ms })
		second(0)
		assert.Equal(t, 198, s.used())
	})
}

func TestARefundThatIsSentAgainSparesItsTwins(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t, roomy, ginlimit.WithClock(clock.NewMock()), ginlimit.WithFailureMode(ginlimit.FailClosed))
		a.allowN(2)
		a.allowN(2)
		settle := a.reserve(2)
		a.fail(errAway)
		settle(0)
		a.fail(nil)
		a.peek()
		assert.Equal(t, 2, a.spared)
	})
}
