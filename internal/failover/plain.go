package failover

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/ginlimit/ginlimit/internal/clock"
	"github.com/ginlimit/ginlimit/internal/quota"
)

// Plain is a store with no more than the four public methods.
type Plain interface {
	// Decide sets Fits, Usage and Receipt. It is never asked to overdraw.
	Decide(ctx context.Context, call *quota.Call) error
	Correct(ctx context.Context, req *quota.Request, receipt quota.Receipt, final int) error
	History(ctx context.Context, req *quota.Request) ([]int64, error)
	Reset(ctx context.Context, req *quota.Request) error
}

// ForPlain returns a guard of owner's own, with its own health and no replay.
func ForPlain(store Plain, owner *quota.Owner) *Guard {
	watched := &watched{store: store}
	g := newGuard(watched)
	g.plain = watched
	g.serve(owner)
	return g
}

// watched makes a [Store] of a [Plain] one.
type watched struct {
	store  Plain
	health Health
}

func (w *watched) Atomic() bool { return false }

// sameStore is false for a store whose type cannot be compared.
func (w *watched) sameStore(other *watched) bool {
	return reflect.ValueOf(w.store).Comparable() && w.store == other.store
}

func (w *watched) Decide(ctx context.Context, calls []*quota.Call) error {
	call := calls[0]
	return w.call(ctx, &call.Request, func(ctx context.Context) error {
		if call.Mode == quota.Overdraw {
			return w.overdraw(ctx, call)
		}
		if call.Ahead == 0 || call.Mode != quota.Peek {
			return w.store.Decide(ctx, call)
		}
		both := *call
		both.Cost += call.Ahead
		for _, rate := range call.Rates { // a trial's sum may be more than a store can be asked
			both.Cost = min(both.Cost, rate.Limit)
		}
		err := w.store.Decide(ctx, &both)
		call.Answer = both.Answer
		return err
	})
}

// overdraw charges under the largest limit, and then looks where the key stands.
func (w *watched) overdraw(ctx context.Context, call *quota.Call) error {
	step := *call
	step.Mode, step.Rates = quota.Charge, []quota.Rate{{Limit: quota.MaxLimit, Window: quota.Longest(call.Rates)}}
	if err := w.store.Decide(ctx, &step); err != nil {
		return err
	}
	if call.Receipt = step.Receipt; !step.Fits && step.Usage[0].Remaining > 0 { // as much as the log can hold
		step.Cost = step.Usage[0].Remaining
		if err := w.store.Decide(ctx, &step); err != nil {
			return err
		}
	}
	step.Mode, step.Rates, step.Cost, call.Fits = quota.Peek, call.Rates, 1, true
	return w.store.Decide(ctx, &step)
}

func (w *watched) correct(ctx context.Context, call *quota.Call, final int) error {
	return w.call(ctx, &call.Request, func(ctx context.Context) error {
		return w.store.Correct(ctx, &call.Request, call.Receipt, final)
	})
}

func (w *watched) History(ctx context.Context, req *quota.Request) (stamps []int64, err error) {
	err = w.call(ctx, req, func(ctx context.Context) (err error) {
		stamps, err = w.store.History(ctx, req)
		return err
	})
	return stamps, err
}

func (w *watched) Reset(ctx context.Context, req *quota.Request) error {
	return w.call(ctx, req, func(ctx context.Context) error { return w.store.Reset(ctx, req) })
}

func (w *watched) call(ctx context.Context, req *quota.Request, call func(context.Context) error) error {
	if outage := w.health.Outage(); outage != nil {
		return outage
	}
	silent, err := timed(context.WithoutCancel(ctx), call)
	if silent {
		w.health.Trip(req.Owner, err, w.probe(req))
	} else if !errors.Is(err, quota.ErrStoreFull) {
		w.health.Report(req.Owner, err)
	} else if req.Owner.Full.Due(req.Now) {
		req.Owner.Log().Warn("ginlimit: the store is full; the failure mode decides for new keys")
	}
	return err
}

// timed takes an error that was a second in coming for a timeout, whatever it says.
func timed(ctx context.Context, call func(context.Context) error) (silent bool, err error) {
	start := time.Now()
	err = call(ctx)
	return err != nil && (errors.Is(err, context.DeadlineExceeded) || time.Since(start) >= time.Second), err
}

// probe peeks at the key that timed out: in a cluster, only its node may be gone.
func (w *watched) probe(failed *quota.Request) func() (bool, error) {
	req := quota.Request{Owner: failed.Owner, Key: strings.Clone(failed.Key), Cost: 1, Now: failed.Now, Mode: quota.Peek}
	req.Rates = []quota.Rate{{Limit: 1, Window: quota.MinWindow}}
	return func() (silent bool, err error) {
		// A store may count on a value in ctx, which no probe has. If it fails or
		// panics for that, it is not silent, and real calls try it again.
		defer func() {
			if recover() != nil {
				silent, err = false, errors.New("the probe panicked")
			}
		}()
		if !req.Owner.Injected {
			req.Now = clock.Real()
		}
		return timed(context.Background(), func(ctx context.Context) error {
			return w.store.Decide(ctx, &quota.Call{Request: req, Answer: quota.Answer{Usage: make([]quota.Usage, 1)}})
		})
	}
}
