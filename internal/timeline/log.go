// Package timeline is the arithmetic of one key's sliding log. It has no lock
// and no clock: times are nanoseconds from 0 up, and never run backwards.
package timeline

const (
	// smallRing is the capacity up to which a ring is never shrunk, so that a
	// client who comes in bursts does not allocate for each one.
	smallRing = 64
	// maxHeld is where corrections stop raising a log's total, short of overflow.
	maxHeld = 1 << 62
)

// entry is one admission.
type entry struct {
	stamp int64
	// total is the running total of units, this entry's included. It may wrap
	// around: only differences mean anything.
	total uint64
}

// Log holds a key's admissions, oldest first. The zero value is empty.
//
// It fills two cache lines, which are all that most decisions touch: the newest
// entries stay in it, and move to the ring a few at a time.
type Log struct {
	recent       [4]entry
	ring         *ring
	size, inRing int32
	base         uint64 // the running total before the oldest entry
	oldest       int64  // that entry's stamp

	// Entries are kept for keep. After a move to a shorter window they are
	// kept for heldKeep until heldUntil, when the last older one has run out.
	keep, heldKeep, heldUntil int64

	// ID tells this log from one that its key had before a reset.
	ID uint64
}

// Of returns a log of one entry, which is kept for keep.
func Of(stamp, cost, keep int64) Log {
	return Log{recent: [4]entry{{stamp, uint64(cost)}}, size: 1, oldest: stamp, keep: keep}
}

// Single reports whether Of can rebuild the log, and from what.
func (l *Log) Single() (cost, keep int64, ok bool) {
	return l.Units(0), l.keep, l.size == 1 && l.heldKeep == 0
}

// Len returns the number of entries.
func (l *Log) Len() int { return int(l.size) }

// Stamp returns the time of entry i.
func (l *Log) Stamp(i int) int64 { return l.at(i).stamp }

// Units returns the cost of the entries from index first on.
func (l *Log) Units(first int) int64 {
	return int64(l.before(l.Len()) - l.before(first))
}

// Append records an admission. The log does not grow past the size that entries
// like it would reach under limit, until it must.
func (l *Log) Append(now int64, cost, limit int) {
	if l.size == 0 {
		l.oldest = now
	}
	total := l.before(l.Len()) + uint64(cost)
	if int(l.size-l.inRing) == len(l.recent) {
		l.spill(limit/cost - len(l.recent))
	}
	l.recent[l.size-l.inRing] = entry{now, total}
	l.size++
}

// spill moves as many recent entries to the ring as fit, and at least one.
func (l *Log) spill(most int) {
	if l.ring == nil {
		l.ring = new(ring)
	}
	held := int(l.inRing)
	if held == l.ring.capacity {
		capacity := max(2*held, 4*len(l.recent))
		if held < most {
			capacity = min(capacity, most)
		}
		l.ring.resize(held, capacity)
	}
	count := min(len(l.recent), l.ring.capacity-held)
	for i, e := range l.recent[:count] {
		l.ring.set(held+i, e)
	}
	copy(l.recent[:], l.recent[count:])
	l.inRing += int32(count)
}

// drop removes the oldest entries, and gives back a ring that is mostly empty.
func (l *Log) drop(count int) {
	l.base = l.before(count)
	fromRing := min(count, int(l.inRing))
	copy(l.recent[:], l.recent[count-fromRing:])
	l.size, l.inRing = l.size-int32(count), l.inRing-int32(fromRing)
	if fromRing > 0 {
		l.ring.head = int(l.ring.position(fromRing))
		if held := int(l.inRing); l.ring.capacity > max(4*held, smallRing) {
			l.ring.resize(held, 2*held)
		}
	}
	l.oldest = l.Stamp(0)
}

// Correct changes the cost of an entry with this stamp from charged to final,
// and removes it if final is 0. Entries alike in stamp and cost are
// interchangeable, so it takes the newest. It visits no older entry.
func (l *Log) Correct(stamp, charged, final int64) {
	for i := l.Len() - 1; i >= 0 && l.Stamp(i) >= stamp; i-- {
		if l.Stamp(i) != stamp || int64(l.at(i).total-l.before(i)) != charged {
			continue
		}
		change := uint64(min(final-charged, max(0, maxHeld-l.Units(0))))
		gap := 0
		if final == 0 {
			gap = 1
		}
		for ; i+gap < l.Len(); i++ {
			next := l.at(i + gap)
			*l.at(i) = entry{next.stamp, next.total + change}
		}
		l.size -= int32(gap)
		l.inRing = min(l.inRing, l.size)
		l.oldest = l.Stamp(0)
		return
	}
}

// before returns the running total ahead of entry i.
func (l *Log) before(i int) uint64 {
	if i == 0 {
		return l.base
	}
	return l.at(i - 1).total
}

func (l *Log) at(i int) *entry {
	if i < int(l.inRing) {
		return l.ring.at(i)
	}
	return &l.recent[i-int(l.inRing)]
}
