package memory

import (
	"time"

	"github.com/ginlimit/ginlimit/internal/quota"
	"github.com/ginlimit/ginlimit/internal/table"
)

const (
	// A shard's callers take a turn at sweeping once in this many calls, plus a
	// quarter of the shard's keys. That spreads a few slots over each call.
	sweepInterval = 64
	// These bound the keys that one call visits, give or take a shard: on its
	// turn, and before it reports a full store.
	sweepBudget     = 512
	fullSweepBudget = 32768
	// Looking whether a shard is due counts as this many keys.
	glanceCost = 16
)

func (s *shard) turnToSweep() bool {
	if s.untilSweep > 0 {
		s.untilSweep--
		return false
	}
	s.untilSweep = int16(sweepInterval + min(s.table.Len()/4, 1<<14))
	return true
}

// reserve counts a new key, unless the store is full.
func (s *Store) reserve() bool {
	for {
		keys := s.keys.Load()
		if keys >= s.maxKeys {
			return false
		}
		if s.keys.CompareAndSwap(keys, keys+1) {
			return true
		}
	}
}

// sweep takes in turn the shards that may hold expired keys, until it has spent
// its budget or has made room for the keys that are needed, if any are.
func (s *Store) sweep(now int64, budget, needed int) {
	index := int(s.cursor.Load())
	for range s.shards {
		if budget -= glanceCost; budget < 0 || needed > 0 && s.hasRoom(needed) {
			break
		}
		if index++; index == len(s.shards) {
			index = 0
		}
		if s.due[index].Load() <= now {
			shard := &s.shards[index]
			shard.mu.Lock()
			budget -= s.sweepShard(index, now)
			shard.mu.Unlock()
		}
	}
	s.cursor.Store(uint32(index))
}

func (s *Store) hasRoom(keys int) bool { return s.keys.Load()+int64(keys) <= s.maxKeys }

// sweepShard returns the number of keys that it visited. The caller holds the lock.
func (s *Store) sweepShard(index int, now int64) int {
	shard := &s.shards[index]
	held := shard.table.Len()
	s.due[index].Store(shard.table.Sweep(shard.advance(now), renew))
	shard.dueIsEarly = false
	s.keys.Add(int64(shard.table.Len() - held))
	return held
}

// waitForRoom looks for expired keys in a full store. If it finds too few, it returns
// the time until the first one expires; in a large store, the first of many.
// The caller holds no key.
func (s *Store) waitForRoom(now int64, needed int) time.Duration {
	s.sweep(now, fullSweepBudget, needed)
	known := int64(table.Never) // the earliest expiry that is sure
	for budget := fullSweepBudget; !s.hasRoom(needed); {
		index := 0
		for i := range s.due {
			if s.due[i].Load() < s.due[index].Load() {
				index = i
			}
		}
		shard := &s.shards[index]
		shard.mu.Lock()
		sure := !shard.dueIsEarly && s.due[index].Load() > now
		if !sure {
			budget -= s.sweepShard(index, now) + len(s.due)
		}
		known = min(known, s.due[index].Load())
		shard.mu.Unlock()
		if (sure || budget < 0) && !s.hasRoom(needed) {
			return time.Duration(min(max(known-now, 1), int64(quota.MaxWindow)))
		}
	}
	return 0
}
