package ginlimit

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ginlimit/ginlimit/internal/timeline"
)

const defaultMaxKeys = 4_000_000

// MemoryStore keeps logs in this process. It is exact, and pays for that with
// 16 bytes for each admission that still counts. It runs no goroutine and needs
// no Close: ordinary calls reclaim expired keys a little at a time.
//
// It keeps a randomly seeded 64-bit fingerprint of each key, never the key. Two
// keys with one fingerprint would share a quota; among 4,000,000 live keys, the
// odds that any two do are 1 in 2,300,000.
//
// Limiters that share a MemoryStore must share a clock.
type MemoryStore struct {
	records *keyspace[record]
	logIDs  atomic.Uint64
	clock   atomic.Pointer[steadyClock] // the first limiter's
}

// MemoryOption configures [NewMemoryStore].
type MemoryOption func(*memoryConfig)

type memoryConfig struct{ maxKeys int }

// MaxKeys caps the number of keys, by default at 4,000,000. A live key is never
// forgotten: at the cap a new key gets [ErrStoreFull], and known keys go on as
// before. MaxKeys panics if n is below 1.
func MaxKeys(n int) MemoryOption {
	must(n >= 1, "MaxKeys: %d is below 1", n)
	return func(c *memoryConfig) { c.maxKeys = n }
}

// NewMemoryStore returns an empty store. It panics if an option is nil.
func NewMemoryStore(opts ...MemoryOption) *MemoryStore {
	config := memoryConfig{maxKeys: defaultMaxKeys}
	for _, opt := range opts {
		must(opt != nil, "NewMemoryStore: nil option")
		opt(&config)
	}
	return &MemoryStore{records: newKeyspace[record](config.maxKeys)}
}

// agreesWith reports whether clock tells the same time as that of the store's
// first limiter. One that did not would expire the other's keys.
func (s *MemoryStore) agreesWith(clock *steadyClock) bool {
	s.clock.CompareAndSwap(nil, clock)
	return time.Duration(s.clock.Load().shown()-clock.shown()).Abs() < time.Minute
}

// Len returns the number of keys held, with any that have expired and are not
// yet reclaimed.
func (s *MemoryStore) Len() int { return int(s.records.keys.Load()) }

// Decide implements [Store].
func (s *MemoryStore) Decide(_ context.Context, req Request) (Decision, error) {
	usage := make([]Usage, len(req.Rates))
	fits, receipt, err := s.decide(&req, usage)
	if err != nil {
		return Decision{}, err
	}
	return Decision{Fits: fits, Usage: usage, Receipt: receipt}, nil
}

// decide is Decide into the caller's slice, which can then stay on the stack.
func (s *MemoryStore) decide(req *Request, usage []Usage) (fits bool, receipt Receipt, err error) {
	if req.Mode == ModePeek {
		s.records.view(req, func(r record, expires, now int64) {
			fits = judge(r.open(new(timeline.Log), expires), req, now, usage)
		})
		return fits, Receipt{}, nil
	}
	err = s.records.update(req, func(r record, expires, now int64) (record, int64) {
		log := r.open(new(timeline.Log), expires)
		fits = judge(log, req, now, usage)
		if r.log == nil {
			// An inline record has no room for the ID that a receipt needs.
			if packed, ok := pack(log); ok && req.Mode == ModeCharge {
				return packed, log.Expires()
			}
			kept := *log
			kept.ID = s.logIDs.Add(1)
			r = record{log: &kept}
		}
		receipt = Receipt{Log: r.log.ID, Stamp: now}
		return r, extend(expires, r.log.Expires())
	})
	return fits, receipt, err
}

// extend returns a log's new expiry, which is at least needed. A busy key's moves
// a millisecond at a time, so that its slot is seldom written, and stays in the
// cache of every core.
func extend(expires, needed int64) int64 {
	if needed <= expires {
		return expires
	}
	return max(needed, expires+int64(time.Millisecond))
}

// Correct implements [Store].
func (s *MemoryStore) Correct(_ context.Context, req Request, receipt Receipt, final int) error {
	_, window := envelope(req.Rates)
	return s.records.update(&req, func(r record, expires, now int64) (record, int64) {
		if r.log == nil || r.log.ID != receipt.Log || now-receipt.Stamp >= window {
			return r, expires
		}
		r.log.Correct(receipt.Stamp, int64(req.Cost), int64(final))
		return r, r.log.Expires()
	})
}

// History implements [Store].
func (s *MemoryStore) History(_ context.Context, req Request) (stamps []int64, err error) {
	_, window := envelope(req.Rates)
	s.records.view(&req, func(r record, expires, now int64) {
		log := r.open(new(timeline.Log), expires)
		first, origin := log.Start(0, now, window), *s.records.origin.Load()
		stamps = make([]int64, log.Len()-first)
		for i := range stamps {
			stamps[i] = origin + log.Stamp(first+i)
		}
	})
	return stamps, nil
}

// Reset implements [Store].
func (s *MemoryStore) Reset(_ context.Context, req Request) error {
	s.records.remove(&req)
	return nil
}
