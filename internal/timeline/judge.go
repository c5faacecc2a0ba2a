package timeline

import (
	"time"

	"github.com/ginlimit/ginlimit/internal/quota"
)

// Decide judges req, records it if its mode says so, and fills in usage as it
// stands afterwards. An overdraft always fits. It takes no account of req.Ahead.
func (l *Log) Decide(req *quota.Request, now int64, usage []quota.Usage) (fits bool) {
	cost := int64(req.Cost)
	if req.Mode == quota.Peek {
		return l.Measure(req.Rates, cost, now, usage)
	}
	l.Retain(now, int64(quota.Longest(req.Rates)))
	if req.Mode == quota.Overdraw {
		l.Append(now, cost)
		l.Measure(req.Rates, 1, now, usage)
		return true
	}
	if !l.Measure(req.Rates, cost, now, usage) {
		return false
	}
	l.Append(now, cost)
	for i, rate := range req.Rates {
		u := &usage[i]
		if u.Remaining -= req.Cost; u.ResetAfter == 0 {
			u.ResetAfter = rate.Window
		}
		if u.Remaining < req.Cost {
			u.RetryAfter = l.wait(l.start(i, now-int64(rate.Window)), now, rate.Window, int64(rate.Limit)-cost)
		}
	}
	return true
}

// Measure fills in where the log stands against each rate, and reports whether
// cost fits them all.
func (l *Log) Measure(rates []quota.Rate, cost, now int64, usage []quota.Usage) (fits bool) {
	fits = true
	for i, rate := range rates {
		first, limit := l.start(i, now-int64(rate.Window)), int64(rate.Limit)
		left := limit - l.Units(first)
		u := quota.Usage{Remaining: int(max(left, 0))}
		if left < 0 { // an overdraft must be paid off before Remaining grows
			u.ResetAfter = l.wait(first, now, rate.Window, limit-1)
		} else if left < limit {
			u.ResetAfter = time.Duration(l.Stamp(first)-now) + rate.Window
		}
		if left < cost {
			u.RetryAfter, fits = l.wait(first, now, rate.Window, max(limit-cost, 0)), false
		}
		usage[i] = u
	}
	return fits
}

// Used returns the units that count at now in the given window.
func (l *Log) Used(now int64, window time.Duration) int64 {
	return l.Units(l.After(now - int64(window)))
}

// Wait returns the time until no more than most units count in the window.
func (l *Log) Wait(now int64, window time.Duration, most int64) time.Duration {
	return l.wait(l.After(now-int64(window)), now, window, most)
}

func (l *Log) wait(first int, now int64, window time.Duration, most int64) time.Duration {
	excess := l.Units(first) - most
	if excess <= 0 {
		return 0
	}
	return time.Duration(l.Stamp(l.Covering(first, excess))-now) + window
}
