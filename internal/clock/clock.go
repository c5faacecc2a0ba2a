// Package clock tells a limiter's time, in Unix nanoseconds that never run
// backwards. That time drifts from the system clock when someone sets it, so
// what people read goes through [Steady.Wall].
package clock

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/ginlimit/ginlimit/internal/quota"
)

var (
	startup     = time.Now()
	startupUnix = startup.UnixNano()
)

// Real returns the system clock at start-up plus the monotonic time since. That
// is half the price of time.Now, and is right inside a synctest bubble too.
func Real() int64 { return startupUnix + int64(time.Since(startup)) }

// Source is an injected clock.
type Source interface{ Now() time.Time }

// Steady is real time, or a source that is held while it is behind itself, so
// that stepping back gains no quota.
type Steady struct {
	source              Source
	latest              atomic.Int64
	drift, driftChecked atomic.Int64
}

// New returns a clock on source, or on real time if that is nil.
func New(source Source) *Steady {
	c := &Steady{source: source}
	c.latest.Store(math.MinInt64)
	return c
}

// Read returns the time to decide at, and how far the source is behind it.
func (c *Steady) Read() (now int64, behind time.Duration) {
	if c.source == nil {
		return Real(), 0
	}
	// Loading first keeps a race with another reader from looking like a step back.
	latest := c.latest.Load()
	now = steadyUnix(c.source.Now())
	for seen := latest; now > seen && !c.latest.CompareAndSwap(seen, now); {
		seen = c.latest.Load()
	}
	latest = max(latest, now)
	return latest, time.Duration(min(uint64(latest-now), uint64(quota.MaxWindow)))
}

// Shown returns the time as the source shows it, even if that has stepped back.
func (c *Steady) Shown() int64 {
	now, behind := c.Read()
	return now - int64(behind)
}

// Deadline is a time on one clock. The zero value has passed.
type Deadline struct {
	clock *Steady
	at    int64
}

// Deadline returns the deadline at one of the clock's times.
func (c *Steady) Deadline(at int64) Deadline { return Deadline{c, at} }

// Wait returns the time until the clock shows the deadline.
func (d Deadline) Wait() time.Duration {
	if d.clock == nil {
		return 0
	}
	return time.Duration(d.at - d.clock.Shown())
}

// Later returns the deadline with the longer wait.
func (d Deadline) Later(other Deadline) Deadline {
	if other.Wait() > d.Wait() {
		return other
	}
	return d
}

// Times returns stamps for people to read, in the source's time zone. They are
// this clock's own, or else a server's.
func (c *Steady) Times(stamps []int64, own bool, now int64) []time.Time {
	wall := c.reading().Round(0)
	from := wall.UnixNano()
	if own {
		from -= int64(c.Wall(now)) - now
	}
	times := make([]time.Time, len(stamps))
	for i, stamp := range stamps {
		times[i] = wall.Add(time.Duration(stamp - from))
	}
	return times
}

func (c *Steady) reading() time.Time {
	if c.source == nil {
		return time.Now()
	}
	return c.source.Now()
}

// Wall returns one of this clock's times by the wall clock, since the Unix epoch. It
// compares the two once a second, to spare each request a second reading. No decision
// depends on it.
func (c *Steady) Wall(now int64) time.Duration {
	if time.Duration(now-c.driftChecked.Load()).Abs() > time.Second {
		wall := c.reading()
		c.drift.Store(int64(time.Duration(wall.UnixNano() - steadyUnix(wall)).Round(time.Millisecond)))
		c.driftChecked.Store(now)
	}
	return time.Duration(now + c.drift.Load())
}

// steadyUnix goes by t's monotonic reading, if it has one, as a real clock's do.
func steadyUnix(t time.Time) int64 {
	if t == t.Round(0) { //nolint:staticcheck // Equal would ignore the reading that Round strips
		return t.UnixNano()
	}
	return startupUnix + int64(t.Sub(startup))
}
