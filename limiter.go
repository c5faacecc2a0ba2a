package ginlimit

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"
)

const maxKeyLength = 8 << 10

// Limiter decides requests against one policy. It is safe for concurrent use,
// and has nothing to close.
//
// Its methods pass ctx on for its values, but a decision ignores cancellation:
// a client that hangs up is still counted. The store bounds the wait.
type Limiter struct {
	config
	clock *steadyClock
	guard *guard

	limitText string // the first fixed rate's limit, ready for a header

	warnEnforce, warnFinalCost sync.Once
	badPlans                   spell
}

// NewLimiter returns a limiter, or an error that names each option at fault.
func NewLimiter(opts ...Option) (*Limiter, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	l := &Limiter{config: c, clock: newSteadyClock(c.source)}
	if l.store == nil {
		l.store = NewMemoryStore()
	}
	if memory, ok := l.store.(*MemoryStore); ok && !memory.agreesWith(l.clock) {
		return nil, errors.New("ginlimit: WithClock: limiters that share a MemoryStore must share a clock")
	}
	if l.rates != nil {
		l.limitText = strconv.Itoa(l.rates[0].Limit)
	}
	l.guard = newGuard(&l.config)
	return l, nil
}

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string) (Result, error) {
	return l.AllowN(ctx, key, 1)
}

// AllowN charges cost units to key if they fit. A refusal is not an error.
func (l *Limiter) AllowN(ctx context.Context, key string, cost int) (Result, error) {
	d := decision{Request: Request{Key: key, Cost: cost}}
	l.charge(ctx, &d)
	return d.result, d.err
}

// Peek reports whether one unit would fit. It spends nothing.
func (l *Limiter) Peek(ctx context.Context, key string) (Result, error) {
	d := decision{Request: Request{Key: key, Cost: 1, Mode: ModePeek}}
	err := l.decide(ctx, &d)
	return d.result, err
}

// PeekAll is Peek for each rate by itself, in the order they were given.
func (l *Limiter) PeekAll(ctx context.Context, key string) ([]Result, error) {
	d := decision{Request: Request{Key: key, Cost: 1, Mode: ModePeek}}
	if err := l.decide(ctx, &d); err != nil {
		return nil, err
	}
	results := make([]Result, len(d.Rates))
	for i, usage := range d.usage() {
		results[i].set(d.Rates[i], &usage, usage.RetryAfter == 0)
	}
	return results, nil
}

// History returns the times of key's admissions that still count in its longest
// window, oldest first and one for each, whatever its cost. The slice is a copy.
func (l *Limiter) History(ctx context.Context, key string) ([]time.Time, error) {
	d := decision{Request: Request{Key: key, Cost: 1}}
	if err := l.prepare(ctx, &d); err != nil {
		return nil, err
	}
	stamps, err := l.guard.history(ctx, &d.Request)
	if err != nil {
		return nil, err
	}
	now := l.clock.now().Round(0) // for its time zone
	var offset time.Duration
	if l.guard.memory != nil || d.Injected { // the stamps are this clock's
		offset = l.clock.wallOffset(d.Now)
	}
	times := make([]time.Time, len(stamps))
	for i, stamp := range stamps {
		times[i] = now.Add(time.Duration(stamp-now.UnixNano()) + offset)
	}
	return times, nil
}

// Reset forgets everything that key has spent.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	if err := checkKey(key); err != nil {
		return err
	}
	now, _ := l.clock.read()
	return l.guard.reset(ctx, &Request{Name: l.name, Key: key, Now: now, Injected: l.source != nil})
}

// charge decides d, unless it has failed already, and tells the observers.
func (l *Limiter) charge(ctx context.Context, d *decision) {
	var start time.Time
	if l.observers != nil {
		start = time.Now()
	}
	if d.err == nil {
		d.err = l.decide(ctx, d)
	}
	if l.observers == nil {
		return
	}
	event := Event{
		Name: l.name, Key: d.Key, Cost: d.Cost, Result: d.result, Err: d.err,
		DryRun: d.dryRun, StoreErr: d.storeErr, Local: d.local, Duration: time.Since(start),
	}
	for _, observe := range l.observers {
		observe(ctx, event)
	}
}

// decide is the one path that every decision and peek takes.
func (l *Limiter) decide(ctx context.Context, d *decision) error {
	if err := l.prepare(ctx, d); err != nil {
		return err
	}
	if err := l.guard.decide(ctx, d); err != nil {
		return err
	}
	d.conclude()
	return nil
}

// prepare checks d's key and cost, and adds the name, the rates and the time.
func (l *Limiter) prepare(ctx context.Context, d *decision) (err error) {
	if err = checkKey(d.Key); err != nil {
		return err
	}
	if d.Cost < 1 {
		return fmt.Errorf("%w: %d is below 1", ErrInvalidCost, d.Cost)
	}
	d.Rates = l.rates
	if l.ratesFunc != nil {
		if d.Rates, err = l.lookUpPlan(ctx, d.Key); err != nil {
			return fmt.Errorf("ginlimit: WithRatesFunc: %w", err)
		}
	}
	for _, rate := range d.Rates {
		if d.Cost > rate.Limit {
			return fmt.Errorf("%w: %d is above %d per %v", ErrCostExceedsLimit, d.Cost, rate.Limit, rate.Window)
		}
	}
	d.Name, d.Injected = l.name, l.source != nil
	d.Now, d.behind = l.clock.read()
	return nil
}

// lookUpPlan logs no error's text, which may hold the key.
func (l *Limiter) lookUpPlan(ctx context.Context, key string) ([]Rate, error) {
	rates, err := l.ratesFunc(ctx, key)
	if err == nil {
		err = checkRates(rates)
	}
	if err != nil && !errors.Is(err, ErrInvalidKey) && l.badPlans.begins(l.clock.shown()) {
		l.log().Error("ginlimit: WithRatesFunc is giving errors or invalid plans; the error handler and observers get the cause")
	}
	return rates, err
}

func checkKey(key string) error {
	if key == "" {
		return errEmptyKey
	}
	if len(key) > maxKeyLength {
		return errLongKey
	}
	return nil
}
