package ginlimit

import (
	"context"
	"time"
)

// standby is what FailLocal knows without the store: what this process has
// admitted, and who was last seen out of quota.
type standby struct {
	logs *MemoryStore
	// short holds, for a client that was told to wait, what it had left. It
	// expires when the wait is over.
	short *keyspace[shortage]
}

type shortage struct {
	rate      int // the index of the rate that ran out
	remaining int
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
		return shortage{worst, usage[worst].Remaining}, now + int64(usage[worst].RetryAfter)
	})
}

// decide decides d in the store's place.
func (s *standby) decide(d *decision) (err error) {
	var known shortage
	var wait time.Duration
	s.short.view(&d.Request, func(value shortage, expires, now int64) {
		known, wait = value, time.Duration(expires-now)
	})
	usage := d.usage()
	if wait <= 0 || d.Cost <= known.remaining {
		d.fits, d.standbyReceipt, err = s.logs.decide(&d.Request, usage)
		return err
	}

	peek := d.Request
	peek.Mode = ModePeek
	_, _, err = s.logs.decide(&peek, usage)
	u := &usage[min(known.rate, len(usage)-1)] // the plan may have changed
	*u = Usage{Remaining: min(known.remaining, u.Remaining), ResetAfter: wait, RetryAfter: max(wait, u.RetryAfter)}
	return err
}

func (s *standby) correct(ctx context.Context, d *decision, final int) {
	_ = s.logs.Correct(ctx, d.Request, d.standbyReceipt, final) // adds no key, so cannot fail
	if final < d.Cost {
		s.short.remove(&d.Request)
	}
}

func (s *standby) reset(req *Request) {
	s.logs.records.remove(req)
	s.short.remove(req)
}
