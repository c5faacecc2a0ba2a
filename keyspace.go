package ginlimit

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ginlimit/ginlimit/internal/table"
)

const (
	// There are many shards so that sweeping or resizing one is a short pause.
	shardBits  = 10
	shardCount = 1 << shardBits

	// A shard's callers take a turn at sweeping once in this many updates, plus
	// a quarter of the shard's keys. That spreads a few slots over each call.
	sweepInterval = 64
	// These bound the keys that one call visits, give or take a shard: on its
	// turn, and before it reports a full store.
	sweepBudget     = 512
	fullSweepBudget = 32768
	// Looking whether a shard is due counts as this many keys.
	glanceCost = 4
)

// keyspace holds a value for each name and key until the value expires. It has
// no goroutine: updates reclaim expired keys as they go. Its times are
// nanoseconds since the first request.
type keyspace[V comparable] struct {
	shards [shardCount]shard[V]
	// due is, for each shard, a time before which none of its keys expires. It
	// is written under the shard's lock, and scanned without.
	due [shardCount]atomic.Int64

	nameSeed, keySeed maphash.Seed
	origin            atomic.Pointer[int64]
	maxKeys           int64

	_      [64]byte // keeps the counters off the cache line that every call reads
	keys   atomic.Int64
	cursor atomic.Uint32 // the shard that was swept last
}

type shard[V any] struct {
	mu    sync.Mutex
	table table.Table[V]
	// latest keeps time from running backwards for a caller that read the clock
	// before another did, but got the lock after.
	latest     int64
	untilSweep int
	_          [8]byte // fills a cache line
}

func newKeyspace[V comparable](maxKeys int) *keyspace[V] {
	k := &keyspace[V]{nameSeed: maphash.MakeSeed(), keySeed: maphash.MakeSeed(), maxKeys: int64(maxKeys)}
	for i := range k.due {
		k.due[i].Store(table.Never)
	}
	return k
}

// view calls read under the key's lock, with the zero value and expiry if the
// key is unknown or has expired.
func (k *keyspace[V]) view(req *Request, read func(value V, expires, now int64)) {
	index, id, now := k.locate(req)
	shard := &k.shards[index]
	now = shard.lock(now)
	defer shard.mu.Unlock()
	var live table.Slot[V]
	if slot := shard.table.Find(id); slot != nil && slot.Expires > now {
		live = *slot
	}
	read(live.Value, live.Expires, now)
}

// update replaces the key's value and expiry with what change returns, under
// the key's lock. An expiry that has passed removes the key. change may be given
// an expired value. For an unknown key it is given zeros, maybe more than once.
func (k *keyspace[V]) update(req *Request, change func(value V, expires, now int64) (V, int64)) error {
	index, id, now := k.locate(req)
	for {
		stored, sweep := k.apply(index, id, now, change)
		if stored {
			if sweep {
				k.sweep(now, sweepBudget, false)
			}
			return nil
		}
		if !k.sweep(now, fullSweepBudget, true) {
			return ErrStoreFull
		}
	}
}

func (k *keyspace[V]) remove(req *Request) {
	_ = k.update(req, func(value V, _, _ int64) (V, int64) { return value, 0 }) // adds no key, so cannot fail
}

// apply is one attempt at an update. sweep says that it is this caller's turn.
func (k *keyspace[V]) apply(index, id uint64, now int64, change func(V, int64, int64) (V, int64)) (stored, sweep bool) {
	shard := &k.shards[index]
	now = shard.lock(now)
	defer shard.mu.Unlock()

	var old table.Slot[V]
	slot := shard.table.Find(id)
	if slot != nil {
		old = *slot
	}
	value, expires := change(old.Value, old.Expires, now)
	if expires > now {
		if slot == nil {
			if !k.reserve() {
				return false, false
			}
			slot = shard.table.Insert(id)
		}
		if slot.Value != value || slot.Expires != expires {
			slot.Value, slot.Expires = value, expires
		}
		if expires < k.due[index].Load() {
			k.due[index].Store(expires)
		}
	} else if slot != nil {
		shard.table.Delete(id)
		k.keys.Add(-1)
	}

	if shard.untilSweep != 0 {
		shard.untilSweep--
		return true, false
	}
	shard.untilSweep = sweepInterval + shard.table.Len()/4
	return true, true
}

// reserve counts a new key, unless the keyspace is full.
func (k *keyspace[V]) reserve() bool {
	for {
		keys := k.keys.Load()
		if keys >= k.maxKeys {
			return false
		}
		if k.keys.CompareAndSwap(keys, keys+1) {
			return true
		}
	}
}

// sweep takes in turn the shards that may hold expired keys, until it has spent
// its budget or, if asked, has made room. It reports whether there is room for a key.
func (k *keyspace[V]) sweep(now int64, budget int, untilRoom bool) (room bool) {
	index := k.cursor.Load()
	for range shardCount {
		if budget -= glanceCost; budget < 0 {
			break
		}
		if index = (index + 1) % shardCount; k.due[index].Load() > now {
			continue
		}
		shard := &k.shards[index]
		at := shard.lock(now)
		held := shard.table.Len()
		k.due[index].Store(shard.table.Sweep(at))
		keys := k.keys.Add(int64(shard.table.Len() - held))
		shard.mu.Unlock()

		if budget -= held; untilRoom && keys < k.maxKeys {
			break
		}
	}
	k.cursor.Store(index)
	return k.keys.Load() < k.maxKeys
}

// locate returns the request's shard, fingerprint and time.
func (k *keyspace[V]) locate(req *Request) (index, id uint64, now int64) {
	id = max(maphash.String(k.nameSeed, req.Name)^maphash.String(k.keySeed, req.Key), 1)
	if k.origin.Load() == nil {
		first := req.Now
		k.origin.CompareAndSwap(nil, &first)
	}
	return id >> (64 - shardBits), id, min(req.Now-*k.origin.Load(), math.MaxInt64-int64(maxWindow))
}

// lock takes the shard's lock, and returns the time to use under it.
func (s *shard[V]) lock(now int64) int64 {
	s.mu.Lock()
	s.latest = max(s.latest, now)
	return s.latest
}
