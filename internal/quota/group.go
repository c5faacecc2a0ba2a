package quota

import (
	"context"
	"slices"
)

// Vetoes reports whether the call keeps the rest of its group from being charged.
func (c *Call) Vetoes() bool { return !c.Fits && !c.Trial }

// Vetoed reports whether any of the calls vetoes.
func Vetoed(calls []*Call) bool { return slices.ContainsFunc(calls, (*Call).Vetoes) }

// Decide charges every call or none: at once where their keepers join, and
// otherwise in turn. Every call gets an answer, unless some that share a log
// could never fit it together. It reorders calls.
func Decide(ctx context.Context, calls []*Call) {
	if len(calls) == 0 {
		return
	}
	// Trials come last, so that they take no room from the rest.
	slices.SortStableFunc(calls, func(a, b *Call) int { return rank(a) - rank(b) })
	joined := true
	for i, call := range calls {
		if call.Ahead, _ = ahead(calls[:i], call); !call.Trial {
			if call.Err = CheckCost(call.Ahead+call.Cost, call.Rates); call.Err != nil {
				return
			}
		}
		joined = joined && (i == 0 || call.Keeper.Joins(calls[0].Keeper))
	}
	decide := func(group []*Call) { group[0].Keeper.DecideAll(ctx, group) }
	if joined {
		decide(calls)
		return
	}
	var groups [][]*Call
	for _, call := range calls {
		if i := slices.IndexFunc(groups, func(group []*Call) bool { return call.Keeper.Joins(group[0].Keeper) }); i >= 0 {
			groups[i] = append(groups[i], call)
		} else {
			groups = append(groups, []*Call{call})
		}
	}
	InTurn(ctx, groups, decide)
}

func rank(call *Call) int {
	if call.Trial {
		return 1
	}
	return 0
}

// InTurn decides one group after another. After a veto it only peeks at the
// rest, for their waits, and gives back what came before.
func InTurn(ctx context.Context, groups [][]*Call, decide func([]*Call)) {
	var earlier []*Call
	for _, group := range groups {
		vetoed := Vetoed(earlier)
		for _, call := range group {
			_, recorded := ahead(earlier, call)
			if call.Ahead -= recorded; vetoed {
				call.Mode = Peek
			}
		}
		decide(group)
		earlier = append(earlier, group...)
	}
	if Vetoed(earlier) {
		for _, call := range earlier {
			call.GiveBack(ctx)
		}
	}
}

// ahead returns what the earlier calls have yet to add to call's log, and what they
// have added.
func ahead(earlier []*Call, call *Call) (pending, recorded int) {
	for _, other := range earlier {
		if other.Owner.Salt != call.Owner.Salt || other.Key != call.Key || !other.Keeper.Shares(call.Keeper) {
			continue
		} else if other.Recorded {
			recorded += other.Cost
		} else {
			pending += other.Cost
		}
	}
	return pending, recorded
}

// GiveBack undoes the call's charge, if it made one. A store that fails keeps
// it, which is under and never over, and its keeper logs that.
func (c *Call) GiveBack(ctx context.Context) {
	if c.Recorded {
		_ = c.Keeper.Correct(ctx, c, 0)
		c.Undo()
	}
}

// Undo makes the answer that of a charge that has been taken back.
func (c *Call) Undo() {
	c.Recorded = false
	for i, rate := range c.Rates {
		u := &c.Usage[i]
		if u.Remaining, u.RetryAfter = u.Remaining+c.Cost, 0; u.Remaining == rate.Limit {
			u.ResetAfter = 0
		}
	}
}
