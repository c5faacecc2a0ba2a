package failover

import (
	"slices"
	"time"

	"github.com/ginlimit/ginlimit/internal/clock"
	"github.com/ginlimit/ginlimit/internal/quota"
)

const (
	// A refund makes the store rewrite every later entry. Once one has rewritten
	// busyFrom, the key's next refunds gather, for gatherPerEntry times as many.
	busyFrom       = 128
	gatherPerEntry = 100 * time.Microsecond
	maxGather      = 200 * time.Millisecond
)

// backlog is what the store has yet to hear of one key. Its key's lock guards it.
type backlog struct {
	owner   *quota.Owner
	address string
	now     int64 // the latest time seen, which rules if it is injected
	expires int64 // in the mirror's time

	entries []*quota.Late // oldest first
	refunds []Refund
	sending *sending
	// reset is the reset that has dropped the backlog, and takes its place.
	reset *sending
	// Refunds are numbered from 1. These are the last one made, and the last one landed.
	made, landed int
	// overdue says that all of it must reach the store before the next decision.
	overdue bool
	// gatherUntil is the real time until which refunds wait for more.
	gatherUntil int64
	gathering   bool
}

func (b *backlog) empty() bool { return len(b.entries)+len(b.refunds) == 0 }

func (b *backlog) until() int64 {
	if b == nil || b.empty() && b.gatherUntil == 0 {
		return 0
	}
	return b.expires
}

func (g *Guard) backlogOf(k *key, call *quota.Call) *backlog {
	if k.backlog == nil {
		k.backlog = &backlog{owner: call.Owner, address: g.replayer.Address(&call.Request), now: call.Now}
	}
	b := k.backlog
	b.now = max(b.now, call.Now)
	b.expires = max(b.expires, g.mirror.Elapsed(call.Now)+int64(quota.Longest(call.Rates)))
	return b
}

// owe notes a charge that was made without the store.
func (g *Guard) owe(k *key, call *quota.Call) {
	late := &quota.Late{At: g.mirror.Unix(call.Standby.Stamp), Cost: call.Cost, Keep: quota.Longest(call.Rates)}
	if g.replayer == nil {
		k.unsharedUntil = max(k.unsharedUntil, call.Standby.Stamp+int64(late.Keep))
		return
	} else if k.extra {
		if g.overflow.Due(call.Now) {
			call.Owner.Log().Warn("ginlimit: too many keys are waiting for the store; it will not hear of the further ones")
		}
		return
	}
	b := g.backlogOf(k, call)
	b.dropExpired()
	call.Late, b.entries = late, append(b.entries, late)
	g.fallBehind(b)
}

func (b *backlog) dropExpired() {
	for len(b.entries) > 0 && b.now-b.entries[0].At >= int64(b.entries[0].Keep) {
		b.entries[0], b.entries = nil, b.entries[1:]
	}
	for len(b.refunds) > 0 && b.now-b.refunds[0].expires >= 0 {
		b.refunds = b.refunds[1:]
	}
}

// refund lowers a charge wherever it has got to. It returns once the store has
// that, unless the store is away or the key is busy.
func (g *Guard) refund(k *key, call *quota.Call, final int) {
	receipt := call.Receipt
	if late := call.Late; late != nil && late.Receipt != nil {
		receipt = *late.Receipt
	} else if call.Local {
		k.backlog.lower(late, final)
		return
	}
	b := g.backlogOf(k, call)
	b.dropExpired()
	own := b.add(Refund{
		Receipt: receipt, From: call.Cost, To: final, Keep: quota.Longest(call.Rates),
		standby: call.Standby, expires: call.Now + int64(quota.Longest(call.Rates)),
	})
	for !b.overdue && b.holds(k, own) {
		if wait := time.Duration(b.gatherUntil - clock.Real()); wait > 0 && !k.extra {
			g.gather(k, b, wait)
			return
		} else if g.send(k, b) != nil { // which keeps what fails
			return
		}
	}
	if b.reset != nil {
		_ = b.reset.await(k) // its own caller gets the error
	}
}

// add returns the refund's number.
func (b *backlog) add(r Refund) int {
	b.made++
	r.number = b.made
	b.refunds = append(b.refunds, r)
	return r.number
}

// holds reports whether a refund has yet to land.
func (b *backlog) holds(k *key, number int) bool {
	return k.backlog == b && b.landed < number && (b.sending != nil || !b.empty())
}

// lower changes an entry that has not reached the store. If it is on its way
// there, send finds it changed.
func (b *backlog) lower(late *quota.Late, final int) {
	if late == nil {
		return
	}
	if late.Cost = final; final > 0 || b == nil {
		return
	}
	for i, entry := range slices.Backward(b.entries) {
		if entry == late {
			b.entries = slices.Delete(b.entries, i, i+1)
			return
		}
	}
}

// gather sends the key's refunds together, after a wait.
func (g *Guard) gather(k *key, b *backlog, wait time.Duration) {
	if b.gathering {
		return
	}
	b.gathering = true
	k.users++
	time.AfterFunc(wait, func() {
		k.lock()
		b.gathering = false
		for last := b.made; b.holds(k, last); {
			if g.send(k, b) != nil {
				break
			}
		}
		g.release(k)
	})
}
