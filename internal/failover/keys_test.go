package failover_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ginlimit/ginlimit"
)

func TestAKeyThatOnlyThisProcessUsesIsNotHeld(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		a := s.start(t)
		a.spread("", 100)
		assert.Zero(t, a.store.Known())
	})
}

func TestOrdinaryCallsLetGoOfExpiredKeysALittleAtATime(t *testing.T) {
	const lasting, brief = 25_600, 2560
	withServer(t, func(t *testing.T, s *server) {
		a, b := s.start(t), s.start(t)
		for _, p := range []*process{b, a} {
			p.spread("lasting", lasting)
			p.with(ginlimit.WithWindow(time.Second)).spread("brief", brief)
		}
		assert.Equal(t, lasting+brief, a.store.Known())
		pass(time.Second)
		calls := 0
		for ; a.store.Known() > lasting && calls < 100_000; calls += 100 {
			for range 100 {
				a.peek()
			}
		}
		assert.InDelta(t, 256*(65+100/4), calls, 256*25, "a stripe of about 100 keys sweeps each of the 256 in turn")
	})
}
