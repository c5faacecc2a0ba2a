package ginlimit

import (
	"math"
	"sync/atomic"
	"time"
)

// Clock tells the time. The mock of github.com/benbjohnson/clock fits as it is.
type Clock interface{ Now() time.Time }

// Real time is the system clock at start-up plus the monotonic time since. That
// is half the price of time.Now, and is right inside a synctest bubble too.
var (
	startup     = time.Now()
	startupUnix = startup.UnixNano()
)

// steadyClock tells a time, in Unix nanoseconds, that never runs backwards.
type steadyClock struct {
	source Clock // nil for real time
	// latest is the latest time that source has shown. The clock holds there
	// while source is behind, so that stepping back gains no quota.
	latest atomic.Int64
	// drift is how far the system clock has been set since start-up.
	drift, driftChecked atomic.Int64
}

func newSteadyClock(source Clock) *steadyClock {
	c := &steadyClock{source: source}
	c.latest.Store(math.MinInt64)
	return c
}

// shown returns the time as the source shows it, even if that has stepped back.
func (c *steadyClock) shown() int64 {
	if c.source == nil {
		return startupUnix + int64(time.Since(startup))
	}
	return steadyUnix(c.source.Now())
}

// steadyUnix goes by t's monotonic reading, if it has one, as a real clock's do.
func steadyUnix(t time.Time) int64 {
	if t == t.Round(0) { //nolint:staticcheck // Equal would ignore the reading that Round strips
		return t.UnixNano()
	}
	return startupUnix + int64(t.Sub(startup))
}

// now returns the time for people to read.
func (c *steadyClock) now() time.Time {
	if c.source == nil {
		return time.Now()
	}
	return c.source.Now()
}

// read returns the time to decide at, and how far the source is behind it.
func (c *steadyClock) read() (now int64, behind time.Duration) {
	if c.source == nil {
		return c.shown(), 0
	}
	// Loading first keeps a race with another reader from looking like a step back.
	latest := c.latest.Load()
	now = c.shown()
	for seen := latest; now > seen && !c.latest.CompareAndSwap(seen, now); {
		seen = c.latest.Load()
	}
	latest = max(latest, now)
	return latest, time.Duration(min(uint64(latest-now), uint64(maxWindow)))
}

// wallOffset returns what turns this clock's times into the system clock's, for
// people to read. It follows a change within a second. No decision depends on it.
func (c *steadyClock) wallOffset(now int64) time.Duration {
	if time.Duration(now-c.driftChecked.Load()).Abs() > time.Second {
		wall := c.now()
		c.drift.Store(int64(time.Duration(wall.UnixNano() - steadyUnix(wall)).Round(time.Millisecond)))
		c.driftChecked.Store(now)
	}
	return time.Duration(c.drift.Load())
}

// ceilDiv returns d in units, rounded up.
func ceilDiv(d, unit time.Duration) int64 {
	if d%unit > 0 {
		return int64(d/unit) + 1
	}
	return int64(d / unit)
}
