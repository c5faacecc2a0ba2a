package ginlimit

import "time"

// Result is the answer to a request. Among several rates it describes the
// binding one: the longest wait if refused, otherwise the least remaining.
type Result struct {
	// Allowed says whether the request fitted.
	Allowed bool
	// Limit and Window are the binding rate.
	Limit  int
	Window time.Duration
	// Remaining is the number of units left. It is never negative.
	Remaining int
	// RetryAfter is the exact time until the request would fit, or 0 if it did.
	RetryAfter time.Duration
	// ResetAfter is the time until Remaining next grows, or 0 if nothing counts.
	ResetAfter time.Duration
}

// Event reports one decision to an observer.
type Event struct {
	// Name is the limiter's name.
	Name string
	// Key is the client's key. It may be a secret, and makes a bad metric label.
	Key string
	// Cost is the cost that was asked for, before any correction.
	Cost int
	// Result is the answer, unless Err says why there was none.
	Result Result
	Err    error
	// DryRun says that the request went on whatever the answer.
	DryRun bool
	// StoreErr is why the store did not decide, even if the failure mode did.
	StoreErr error
	// Local says that this process decided in the store's place, under
	// FailLocal or FailOpen.
	Local bool
	// Duration is the real time taken by the plan look-up and the store.
	Duration time.Duration
}

// decision is one request on its way through the limiter. It lives on the
// caller's stack, so that deciding allocates nothing.
type decision struct {
	Request
	behind time.Duration // how far an injected clock has stepped back
	dryRun bool

	fits     bool
	few      [4]Usage // the usage of up to four rates
	many     []Usage  // or of more
	storeErr error
	local    bool
	// uncounted marks a request that FailOpen let through: its usage is unknown.
	uncounted bool
	// The receipts are zero where nothing was recorded.
	receipt, standbyReceipt Receipt

	result Result
	// nextWait is the time until a request like this one would fit.
	nextWait time.Duration
	err      error
}

// usage returns one element for each rate.
func (d *decision) usage() []Usage {
	if len(d.Rates) <= len(d.few) {
		return d.few[:len(d.Rates)]
	}
	if d.many == nil {
		d.many = make([]Usage, len(d.Rates))
	}
	return d.many
}

// conclude turns the usage of each rate into the result.
func (d *decision) conclude() {
	usage, binding := d.usage(), 0
	for i := range usage {
		u := &usage[i]
		if u.ResetAfter > 0 {
			u.ResetAfter += d.behind
		}
		if u.RetryAfter > 0 {
			u.RetryAfter += d.behind
		}
		d.nextWait = max(d.nextWait, u.RetryAfter)
		binds := u.RetryAfter > usage[binding].RetryAfter
		if d.fits {
			binds = scarcer(*u, usage[binding])
		}
		if binds {
			binding = i
		}
	}
	d.result.set(d.Rates[binding], &usage[binding], d.fits)
}

// scarcer reports whether a has less remaining than b, or as little for longer.
func scarcer(a, b Usage) bool {
	return a.Remaining < b.Remaining || a.Remaining == b.Remaining && a.ResetAfter > b.ResetAfter
}

// set fills in an empty result.
func (r *Result) set(rate Rate, usage *Usage, fits bool) {
	r.Allowed, r.Limit, r.Window = fits, rate.Limit, rate.Window
	r.Remaining, r.ResetAfter = usage.Remaining, usage.ResetAfter
	if !fits {
		r.RetryAfter = usage.RetryAfter
	}
}
