package failover

import (
	"math"
	"time"

	"github.com/ginlimit/ginlimit/internal/memory"
	"github.com/ginlimit/ginlimit/internal/quota"
	"github.com/ginlimit/ginlimit/internal/timeline"
)

// jitter covers how far a mirrored stamp, taken when the reply came, may lie from
// the store's. An injected clock has none.
const jitter = 50 * time.Millisecond

// others is what the store last said that other processes had spent, for each
// rate. It is nil if they had spent nothing.
type others []share

// share is the others' part of one rate. The store does not say when they spent
// it, so it counts for a whole window, except where the store's waits show that
// some of it goes sooner.
type share struct {
	window    time.Duration
	remaining int // what the store said was left
	steps     [3]step
}

// step is the units that count until a time. A share's steps go down.
type step struct{ units, until int64 }

func (o others) until() (until int64) {
	for _, s := range o {
		until = max(until, s.steps[2].until)
	}
	return until
}

// follow learns from the store's answer. It reports false if that admitted a
// request for which charges made without the store have meanwhile left no room.
func (g *Guard) follow(v visit, call *quota.Call) (stands bool) {
	if !g.mirroring.Load() {
		return true
	}
	k := v.key
	var own memory.Key
	g.mirror.Lock(&own, &call.Request)
	defer own.Unlock()
	concurrent, longest := k.counts.mirrored-v.before.mirrored, quota.Longest(call.Rates)
	own.Log.Retain(own.Now, int64(longest))
	if call.Recorded {
		own.Log.Append(own.Now, int64(call.Cost))
		k.counts.mirrored += int64(call.Cost)
	}

	stands = true
	if k.counts.local == v.before.local {
		if own.Now >= k.unsharedUntil {
			believe(own.Log, own.Now, call, concurrent)
		}
		k.learn(own.Log, own.Now, call, v.before)
	} else if call.Recorded && call.Mode == quota.Charge && call.Owner.Failure == quota.FailLocal {
		for _, rate := range call.Rates {
			stands = stands && own.Log.Used(own.Now, rate.Window) <= int64(rate.Limit)
		}
	}
	// A full mirror learns nothing, which does not concern this request.
	if saved, _ := own.Save(&call.Request); saved && call.Recorded && own.Log.Len() > 0 {
		call.Standby = own.Receipt()
	}
	return stands
}

// believe drops the mirror's oldest entries if the store reports less use, as it
// does after a reset elsewhere. The store may not have seen the concurrent units.
func believe(own *timeline.Log, now int64, call *quota.Call, concurrent int64) {
	longest := quota.Longest(call.Rates)
	for i, rate := range call.Rates {
		if remaining := call.Usage[i].Remaining; rate.Window == longest && remaining > 0 {
			first := own.After(now - int64(longest))
			if excess := own.Units(first) - concurrent - int64(max(rate.Limit-remaining, 0)); excess > 0 {
				own.Drop(own.Covering(first, excess) + 1)
			}
		}
	}
}

// learn notes what the answer shows of other processes.
func (k *key) learn(own *timeline.Log, now int64, call *quota.Call, before counts) {
	crossed := k.counts.answers != before.answers
	k.counts.answers++
	if k.counts.resets != before.resets {
		return
	}
	if crossed && k.others.showMoreUse(call) { // then it is the later answer, and has this charge in it
		for i := range k.others {
			for j := range k.others[i].steps {
				if step := &k.others[i].steps[j]; call.Recorded {
					step.units = max(step.units-int64(call.Cost), 0)
				}
			}
		}
		return
	}

	shares, some := make([]share, 0, 4), false
	for i, rate := range call.Rates {
		shares = append(shares, shareOf(own, now, call, rate, call.Usage[i]))
		some = some || shares[i].steps[0].units > 0
	}
	if k.others = k.others[:0]; some {
		k.others = append(k.others, shares...)
	}
}

func (o others) showMoreUse(call *quota.Call) bool {
	return len(o) == len(call.Rates) && o[0].remaining < call.Usage[0].Remaining
}

func shareOf(own *timeline.Log, now int64, call *quota.Call, rate quota.Rate, usage quota.Usage) share {
	s := share{window: rate.Window, remaining: usage.Remaining}
	slack := jitter
	if call.Owner.Injected {
		slack = 0
	}
	// rest returns the part of some units that will not be this process's.
	rest := func(units int, after time.Duration) int64 {
		return max(int64(units)-own.Used(now+int64(max(after, 0)), rate.Window), 0)
	}
	used := rate.Limit - usage.Remaining
	units := rest(used, 0)
	// Nothing comes back before Remaining grows, even behind an overdraft.
	s.steps[0] = step{rest(used, usage.ResetAfter-slack-1), now + int64(usage.ResetAfter)}
	units = min(units, rest(used-1, usage.ResetAfter+slack))
	s.steps[1] = step{units, now + int64(max(usage.ResetAfter, usage.RetryAfter))}
	if usage.RetryAfter > 0 && call.Mode != quota.Overdraw {
		units = min(units, rest(rate.Limit-call.Cost, usage.RetryAfter+slack))
	}
	s.steps[2] = step{units, now + int64(rate.Window)}
	return s
}

// of returns the share that bears on a rate, whose plan may have changed.
func (o others) of(rate quota.Rate) (best share) {
	for _, s := range o {
		if s.window <= rate.Window && s.window > best.window {
			best = s
		}
	}
	return best
}

// usage returns where a key stands against a rate, with the others' share counted.
func (s share) usage(own *timeline.Log, now int64, rate quota.Rate, cost int) (u quota.Usage) {
	used := own.Used(now, rate.Window)
	for _, step := range s.steps {
		if now < step.until {
			used += step.units
			break
		}
	}
	u.Remaining = int(max(int64(rate.Limit)-used, 0))
	if used > 0 {
		u.ResetAfter = s.wait(own, now, rate, u.Remaining+1)
	}
	u.RetryAfter = s.wait(own, now, rate, min(cost, rate.Limit))
	return u
}

// wait returns the time until units remain: the soonest that any step allows.
func (s share) wait(own *timeline.Log, now int64, rate quota.Rate, units int) time.Duration {
	soonest, from := time.Duration(math.MaxInt64), now
	for _, step := range append(s.steps[:], step{until: math.MaxInt64}) {
		if most := int64(rate.Limit-units) - step.units; most >= 0 && step.until > now {
			soonest = min(soonest, max(time.Duration(from-now), own.Wait(now, rate.Window, most)))
		}
		from = max(from, step.until)
	}
	return soonest
}

// decideLocally decides a call in the store's place, and owes the store its charge.
func (g *Guard) decideLocally(call *quota.Call, cause error) {
	k := g.acquire(&call.Request)
	defer g.release(k)
	for {
		call.Clear()
		var own memory.Key
		g.mirror.Lock(&own, &call.Request)
		k.judge(&own, call)
		own.Unlock()
		if call.StoreErr == nil || !own.FindRoom(call, 1) {
			break
		}
	}
	if call.Local, call.StoreErr = call.Err == nil, cause; call.Recorded {
		k.counts.local++
		k.counts.mirrored += int64(call.Cost)
		k.floods = nil
		g.owe(k, call)
	}
}

func (k *key) judge(own *memory.Key, call *quota.Call) {
	measure := func(cost int) (fits bool) {
		for i, rate := range call.Rates {
			call.Usage[i] = k.others.of(rate).usage(own.Log, own.Now, rate, cost)
		}
		return call.Wait() == 0
	}
	if call.Mode == quota.Peek {
		call.Fits = measure(call.Cost + call.Ahead)
		return
	}
	own.Log.Retain(own.Now, int64(quota.Longest(call.Rates)))
	if call.Fits = measure(call.Cost) || call.Mode == quota.Overdraw; call.Fits {
		own.Log.Append(own.Now, int64(call.Cost))
		measure(call.Cost)
	}
	call.Standby = own.Commit(call)
}
