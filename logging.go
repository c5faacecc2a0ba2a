package ginlimit

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"
)

// log returns the logger. The default one is looked up late, since programs
// often set it after they build their routes.
func (c *config) log() *slog.Logger {
	return cmp.Or(c.logger, slog.Default()).With("limiter", c.name)
}

// spell tells the start of a run of trouble, which is logged, from more of the same.
type spell struct{ last atomic.Pointer[int64] }

// begins notes trouble, and reports whether it is the first for a minute.
func (s *spell) begins(now int64) bool {
	last := s.last.Swap(&now)
	return last == nil || time.Duration(now-*last) >= time.Minute
}
