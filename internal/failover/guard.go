package failover

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ginlimit/ginlimit/internal/clock"
	"github.com/ginlimit/ginlimit/internal/memory"
	"github.com/ginlimit/ginlimit/internal/quota"
)

var errOvertaken = errors.New("ginlimit: the store answered after this process had decided for the key without it")

// Guard is the [quota.Keeper] around a store that can fail.
type Guard struct {
	store Store
	// One of these is the store again.
	replayer Replayer
	plain    *watched

	// mirror has this process's own admissions, once it serves a FailLocal limiter, or
	// one whose refunds need it to tell like entries apart.
	mirror    *memory.Store
	mirroring atomic.Bool
	stripes   [stripeCount]stripe
	swept     atomic.Uint32

	// replayDue says that a pass over the backlogs is scheduled or running, and
	// replayAgain that one more is needed.
	replayDue, replayAgain atomic.Bool
	overflow               quota.Throttle
}

func newGuard(store Store) *Guard {
	return &Guard{store: store, mirror: memory.New(memory.DefaultMaxKeys)}
}

func (g *Guard) serve(owner *quota.Owner) {
	if owner.Failure == quota.FailLocal || owner.Injected && g.replayer != nil {
		g.mirroring.Store(true)
	}
}

// guardOf returns a call's guard. Those of one group differ on an injected clock.
func guardOf(call *quota.Call) *Guard { return call.Keeper.(*Guard) }

// refresh moves a call's time on to the end of a wait.
func refresh(call *quota.Call) {
	if !call.Owner.Injected {
		call.Now = clock.Real()
	}
}

// visit is a call's hold on its key, from before the store is asked until after.
type visit struct {
	key    *key
	before counts
}

// Decide implements [quota.Keeper].
func (g *Guard) Decide(ctx context.Context, call *quota.Call) { g.DecideAll(ctx, []*quota.Call{call}) }

// Joins implements [quota.Keeper].
func (g *Guard) Joins(other quota.Keeper) bool {
	peer, ok := other.(*Guard)
	return ok && peer.store == g.store && g.store.Atomic()
}

// Shares implements [quota.Keeper].
func (g *Guard) Shares(other quota.Keeper) bool {
	peer, ok := other.(*Guard)
	return ok && (peer == g || g.plain != nil && peer.plain != nil && g.plain.sameStore(peer.plain))
}

// DecideAll implements [quota.Keeper].
func (g *Guard) DecideAll(ctx context.Context, calls []*quota.Call) {
	if repeatRefusal(calls) {
		return
	}
	var err error
	visits := make([]visit, 0, 4)
	for _, call := range calls {
		k := guardOf(call).acquire(&call.Request)
		if err == nil {
			err = guardOf(call).catchUp(k, call.Now)
		}
		visits = append(visits, visit{k, k.counts})
		k.unlock()
	}
	if err == nil {
		err = g.store.Decide(ctx, calls)
	}

	vetoed, overtaken := quota.Vetoed(calls), false
	for i, call := range calls {
		refresh(call)
		visits[i].key.lock()
		if err == nil {
			call.Recorded = call.Fits && !vetoed && call.Mode != quota.Peek
			overtaken = !guardOf(call).follow(visits[i], call) || overtaken
			guardOf(call).countRefusal(visits[i], call, vetoed)
		}
		guardOf(call).release(visits[i].key)
	}
	if overtaken {
		for _, call := range calls {
			call.GiveBack(ctx)
		}
		err = errOvertaken
	}
	if errors.Is(err, ErrSharded) {
		oneByOne(ctx, calls, func(one []*quota.Call) { g.DecideAll(ctx, one) })
	} else if err != nil {
		oneByOne(ctx, calls, func(one []*quota.Call) { guardOf(one[0]).standIn(one[0], err) })
	}
}

func oneByOne(ctx context.Context, calls []*quota.Call, decide func([]*quota.Call)) {
	groups := make([][]*quota.Call, len(calls))
	for i := range calls {
		groups[i] = calls[i : i+1]
	}
	quota.InTurn(ctx, groups, decide)
}

// standIn applies the failure mode. What is already spent is owed in every mode.
func (g *Guard) standIn(call *quota.Call, cause error) {
	local := call.Owner.Failure == quota.FailLocal
	if local || call.Mode == quota.Overdraw {
		g.decideLocally(call, cause)
	}
	if !local {
		call.Fail(cause)
	}
}

// Correct implements [quota.Keeper]. The mirror is corrected first: the other way
// round, an answer in between would look like a reset elsewhere.
func (g *Guard) Correct(ctx context.Context, call *quota.Call, final int) (err error) {
	refresh(call)
	k := g.acquire(&call.Request)
	defer g.release(k)
	if g.mirroring.Load() {
		var own memory.Key
		g.mirror.Lock(&own, &call.Request)
		own.Correct(&call.Request, call.Standby, final)
		own.Unlock()
	}
	k.relieve()
	defer k.relieve()

	if g.replayer != nil {
		// A refund that cannot be sent now is sent later, and so is no error.
		g.refund(k, call, final)
	} else if !call.Local {
		k.unlock()
		defer k.lock()
		err = g.plain.correct(ctx, call, final)
	}
	return err
}

// History implements [quota.Keeper].
func (g *Guard) History(ctx context.Context, call *quota.Call) (stamps []int64, own bool, err error) {
	k := g.acquire(&call.Request)
	err = g.catchUp(k, call.Now)
	g.release(k)
	if err == nil {
		stamps, err = g.store.History(ctx, &call.Request)
	}
	return stamps, call.Owner.Injected, err
}

// Reset implements [quota.Keeper]. What the process knows goes even if the store fails.
func (g *Guard) Reset(ctx context.Context, req quota.Request) error {
	k := g.acquire(&req)
	defer g.release(k)
	_ = g.mirror.Reset(ctx, req) // cannot fail
	dropped := k.backlog
	k.backlog, k.others, k.unsharedUntil = nil, nil, 0
	// An answer that crosses the reset, at either end, may be from before it.
	cross := func() {
		k.counts.resets++
		k.relieve()
	}
	cross()
	defer cross()
	if dropped != nil {
		dropped.reset = &sending{done: make(chan struct{})}
		defer close(dropped.reset.done)
		if dropped.sending != nil {
			_ = dropped.sending.await(k) // or it could land after the reset
		}
	}

	k.unlock()
	defer k.lock()
	return g.store.Reset(ctx, &req)
}
