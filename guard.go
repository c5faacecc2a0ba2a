package ginlimit

import (
	"context"
	"errors"
)

// FailureMode says what a limiter does while its store fails. In every mode,
// Reset and History return the store's error.
type FailureMode uint8

const (
	// FailLocal has each process enforce the limits by itself, counting what it
	// admitted before the failure too. A client that it last saw out of quota
	// stays refused until its time is up. A full store is still a 503.
	FailLocal FailureMode = iota
	// FailOpen admits requests, uncounted and without quota headers.
	FailOpen
	// FailClosed answers 503.
	FailClosed
)

// guard stands between a limiter and its store, and applies the failure mode.
type guard struct {
	*config
	// memory is the store, if it is one that can neither stall nor fail.
	memory *MemoryStore
	// standby is nil unless there is a failure to stand by for, under FailLocal.
	standby *standby
	health  health
	full    spell
}

func newGuard(c *config) *guard {
	g := &guard{config: c, health: health{config: c}}
	g.memory, _ = c.store.(*MemoryStore)
	if g.memory == nil && c.failureMode == FailLocal {
		g.standby = newStandby()
	}
	return g
}

// decide fills in d's usage: from the store, or else as the failure mode says.
func (g *guard) decide(ctx context.Context, d *decision) error {
	if g.memory != nil {
		d.fits, d.receipt, d.storeErr = g.memory.decide(&d.Request, d.usage())
	} else {
		d.storeErr = g.health.call(ctx, &d.Request, func(ctx context.Context) error {
			answer, err := g.store.Decide(ctx, d.Request)
			if err == nil {
				d.fits, d.receipt = answer.Fits, answer.Receipt
				copy(d.usage(), answer.Usage)
			}
			return err
		})
	}
	if d.storeErr == nil {
		if g.standby != nil && d.Mode != ModePeek {
			g.standby.follow(d)
		}
		return nil
	}

	full := errors.Is(d.storeErr, ErrStoreFull)
	if full && g.full.begins(d.Now) {
		g.log().Warn("ginlimit: the store is full, and takes no new key until one expires")
	}
	switch {
	case g.failureMode == FailOpen:
		d.local, d.uncounted, d.fits = true, true, true
		for i, rate := range d.Rates {
			d.usage()[i] = Usage{Remaining: rate.Limit}
		}
		return nil
	case g.failureMode == FailClosed || full:
		return d.storeErr
	default:
		d.local = true
		return g.standby.decide(d)
	}
}

// correct applies a final cost wherever d was recorded. If the store fails, its
// charge stands.
func (g *guard) correct(ctx context.Context, d *decision, final int) {
	if g.standby != nil {
		g.standby.correct(ctx, d, final)
	}
	if !d.local {
		_ = g.call(ctx, &d.Request, func(ctx context.Context) error {
			return g.store.Correct(ctx, d.Request, d.receipt, final)
		})
	}
}

func (g *guard) history(ctx context.Context, req *Request) (stamps []int64, err error) {
	err = g.call(ctx, req, func(ctx context.Context) (err error) {
		stamps, err = g.store.History(ctx, *req)
		return err
	})
	return stamps, err
}

func (g *guard) reset(ctx context.Context, req *Request) error {
	if g.standby != nil {
		g.standby.reset(req)
	}
	return g.call(ctx, req, func(ctx context.Context) error { return g.store.Reset(ctx, *req) })
}

func (g *guard) call(ctx context.Context, req *Request, call func(context.Context) error) error {
	if g.memory != nil {
		return call(ctx)
	}
	return g.health.call(ctx, req, call)
}
