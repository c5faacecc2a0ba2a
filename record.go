package ginlimit

import (
	"cmp"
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
	fits = true
	for i, rate := range req.Rates {
		first := log.Start(i, now, int64(rate.Window))
		left := int64(rate.Limit) - log.Units(first)
		usage[i] = Usage{Remaining: int(max(left, 0))}
		if first < log.Len() { // any overdraft must be paid off before Remaining grows
			usage[i].ResetAfter = time.Duration(log.Covering(first, max(-left, 0)+1)-now) + rate.Window
		}
		fits = fits && req.Cost <= usage[i].Remaining
	}

	admitted := fits && req.Mode != ModePeek
	if admitted {
		log.Append(now, req.Cost, largest)
	}
	for i, rate := range req.Rates {
		if admitted {
			usage[i].Remaining -= req.Cost
			usage[i].ResetAfter = cmp.Or(usage[i].ResetAfter, rate.Window)
		}
		if usage[i].Remaining < req.Cost {
			first := log.Start(i, now, int64(rate.Window))
			excess := log.Units(first) + int64(req.Cost-rate.Limit)
			usage[i].RetryAfter = time.Duration(log.Covering(first, excess)-now) + rate.Window
		}
	}
	return fits
}
