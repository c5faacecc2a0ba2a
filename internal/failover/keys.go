package failover

import (
	"sync"

	"github.com/ginlimit/ginlimit/internal/quota"
	"github.com/ginlimit/ginlimit/internal/table"
)

const (
	stripeCount = 256
	// keysPerStripe bounds the keys that have more to them than a mirrored log.
	// Past it, a further key keeps that log and nothing else.
	keysPerStripe = 4096
	sweepInterval = 64
)

// stripe holds some keys. Its lock comes before the mirror's.
type stripe struct {
	mu         sync.Mutex
	keys       table.Table[*key]
	untilSweep int
}

// key is what the process knows of a log beyond its mirror. Its times are the mirror's.
type key struct {
	id     uint64
	stripe *stripe
	users  int   // calls under way, which keep the key from expiring
	extra  bool  // the stripe was full, so the key goes with its last user
	latest int64 // the time of its latest call
	counts counts

	others  others
	floods  []flood
	backlog *backlog
	// unsharedUntil is when the admissions that the store will never hear of run out.
	unsharedUntil int64
}

// counts only grow. A call compares them with what they were when it began, to
// learn what else has happened to its key since.
type counts struct {
	mirrored int64 // units
	answers  uint32
	local    uint32 // charges made without the store
	resets   uint32
	reliefs  uint32 // refunds and resets
}

func (g *Guard) lockStripe(req *quota.Request) (s *stripe, id uint64) {
	id = g.mirror.Fingerprint(req)
	s = &g.stripes[id>>32%stripeCount]
	s.mu.Lock()
	return s, id
}

// find returns the request's key, locked, or nil if nothing is known of it.
func (g *Guard) find(req *quota.Request) *key {
	s, id := g.lockStripe(req)
	if slot := s.keys.Find(id); slot != nil {
		return slot.Value
	}
	s.mu.Unlock()
	return nil
}

// acquire returns the request's key, locked. It stays known until its release.
func (g *Guard) acquire(req *quota.Request) *key {
	s, id := g.lockStripe(req)
	slot := s.keys.Find(id)
	if slot == nil {
		slot = s.keys.Insert(id)
		slot.Value = &key{id: id, stripe: s, extra: s.keys.Len() > keysPerStripe}
	}
	slot.Value.latest = max(slot.Value.latest, g.mirror.Elapsed(req.Now))
	return use(slot)
}

func use(slot *table.Slot[*key]) *key {
	slot.Expires = table.Never
	slot.Value.users++
	return slot.Value
}

func (k *key) lock()   { k.stripe.mu.Lock() }
func (k *key) unlock() { k.stripe.mu.Unlock() }

// release undoes acquire, unlocks, and takes a turn at sweeping now and then.
func (g *Guard) release(k *key) {
	s, now := k.stripe, k.latest
	if k.users--; k.users == 0 {
		expires := max(k.others.until(), k.backlog.until(), k.unsharedUntil)
		for _, f := range k.floods {
			expires = max(expires, f.ends)
		}
		if expires <= now || k.extra {
			s.keys.Delete(k.id)
		} else {
			s.keys.Find(k.id).Expires = expires
		}
	}
	s.untilSweep--
	due := s.untilSweep < 0
	if due {
		s.untilSweep = sweepInterval + s.keys.Len()/4
	}
	s.mu.Unlock()

	if due {
		s = &g.stripes[g.swept.Add(1)%stripeCount]
		s.mu.Lock()
		s.keys.Sweep(now, func(*table.Slot[*key]) {})
		s.mu.Unlock()
	}
}
