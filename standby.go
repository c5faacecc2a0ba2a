package ginlimit

import (
	"context"
	"time"
)

// standby is what FailLocal knows without the store: what this process has
// admitted, and who was last seen out of quota.
type standby struct {
	logs *MemoryStore
	// short holds the clients that were told to wait, until the wait is over.
	short *keyspace[shortage]
}

// shortage is a client's standing when the store last found it short of cost.
type shortage struct {
	rate            int // the index of the rate that ran out
	cost, remaining int
	grows           int64 // when remaining grows, by an amount that only the store knows
}

func newStandby() *standby {
	return &standby{logs: NewMemoryStore(), short: newKeyspace[shortage](defaultMaxKeys)}
}

// follow learns from a decision that the store made. A full standby learns
// nothing, which does not concern this request.
func (s *standby) follow(d *decision) {
	if d.fits {
		own := decision{Request: d.Request}
		if fits, receipt, err := s.logs.decide(&own.Request, own.usage()); fits && err == nil {
			d.standbyReceipt = receipt
		}
	}
	usage, worst := d.usage(), 0
	for i := range usage {
		if usage[i].RetryAfter > usage[worst].RetryAfter {
			worst = i
		}
	}
	_ = s.short.update(&d.Request, func(_ shortage, _, now int64) (shortage, int64) {
		u := usage[worst]
		return shortage{worst, d.Cost, u.Remaining, now + int64(u.ResetAfter)}, now + int64(u.RetryAfter)
	})
}

// decide decides d in the store's place.
func (s *standby) decide(d *decision) (err error) {
	var known shortage
	var wait, untilGrows time.Duration
	s.short.view(&d.Request, func(value shortage, expires, now int64) {
		known, wait, untilGrows = value, time.Duration(expires-now), time.Duration(value.grows-now)
	})
	if d.Cost < known.cost {
		wait = untilGrows
	}
	usage := d.usage()
	if wait <= 0 || d.Cost <= known.remaining {
		d.fits, d.standbyReceipt, err = s.logs.decide(&d.Request, usage)
		if d.fits && d.Mode != ModePeek {
			s.adjust(&d.Request, -d.Cost)
		}
		return err
	}

	peek := d.Request
	peek.Mode = ModePeek
	_, _, err = s.logs.decide(&peek, usage)
	if untilGrows <= 0 {
		untilGrows = wait
	}
	u := &usage[min(known.rate, len(usage)-1)] // the plan may have changed
	*u = Usage{Remaining: min(known.remaining, u.Remaining), ResetAfter: untilGrows, RetryAfter: max(wait, u.RetryAfter)}
	return err
}

func (s *standby) correct(ctx context.Context, d *decision, final int) {
	_ = s.logs.Correct(ctx, d.Request, d.standbyReceipt, final) // adds no key, so cannot fail
	s.adjust(&d.Request, d.Cost-final)
}

// adjust adds units to what a client that is short has left.
func (s *standby) adjust(req *Request, units int) {
	_ = s.short.update(req, func(known shortage, expires, _ int64) (shortage, int64) {
		known.remaining = max(known.remaining+units, 0)
		return known, expires
	})
}

func (s *standby) reset(req *Request) {
	s.logs.records.remove(req)
	s.short.remove(req)
}
