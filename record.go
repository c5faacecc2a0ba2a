package ginlimit

import (
	"math"
	"time"

	"github.com/ginlimit/ginlimit/internal/timeline"
)

// record is a key's log as the memory store keeps it. Most keys are seen only
// once, so a single entry is kept inline, with no log allocated.
type record struct {
	log              *timeline.Log
	cost, keepMillis uint32
}

// pack returns the inline form of log, if it has one.
func pack(log *timeline.Log) (record, bool) {
	cost, keep, single := log.Single()
	millis := ceilDiv(time.Duration(keep), time.Millisecond)
	fits := cost <= math.MaxUint32 && millis <= math.MaxUint32 && millis*int64(time.Millisecond) == keep
	return record{cost: uint32(cost), keepMillis: uint32(millis)}, single && fits
}

// open returns the record's log, which it builds in the empty spare if need be.
func (r record) open(spare *timeline.Log, expires int64) *timeline.Log {
	if r.log != nil {
		return r.log
	}
	if r.cost > 0 {
		keep := int64(r.keepMillis) * int64(time.Millisecond)
		*spare = timeline.Of(expires-keep, int64(r.cost), keep)
	}
	return spare
}

// judge decides req against log, records it if it should, and fills in usage.
func judge(log *timeline.Log, req *Request, now int64, usage []Usage) (fits bool) {
	largest, longest := envelope(req.Rates)
	if req.Mode != ModePeek {
		log.Retain(now, longest)
	}
	cost := int64(req.Cost)
	fits = true
	for i, rate := range req.Rates {
		used := log.Units(log.Start(i, now, int64(rate.Window)))
		fits = fits && used+cost <= int64(rate.Limit)
	}
	if fits && req.Mode != ModePeek {
		log.Append(now, cost, largest)
	}

	for i, rate := range req.Rates {
		limit, window := int64(rate.Limit), int64(rate.Window)
		first := log.Start(i, now, window)
		used := log.Units(first)
		usage[i] = Usage{Remaining: int(max(limit-used, 0))}
		if used > 0 {
			// An overdraft must be paid off before Remaining grows.
			usage[i].ResetAfter = time.Duration(log.Covering(first, max(used-limit, 0)+1) + window - now)
		}
		if excess := used + cost - limit; excess > 0 {
			usage[i].RetryAfter = time.Duration(log.Covering(first, excess) + window - now)
		}
	}
	return fits
}
