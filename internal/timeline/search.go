package timeline

import "sort"

// Start returns the index of the first entry that counts at now in the given
// window. The rate's position in its plan picks the cursor to search from.
func (l *Log) Start(rate int, now, window int64) int {
	if l.oldest > now-window {
		return 0
	}
	return l.seek(rate, now-window)
}

func (l *Log) seek(rate int, cutoff int64) int {
	if l.inRing == 0 {
		return l.firstAfter(0, cutoff)
	}
	cursor := &l.ring.cursors[rate%len(l.ring.cursors)]
	first := l.firstAfter(min(l.ring.index(*cursor), l.Len()), cutoff)
	*cursor = uint32(l.ring.position(min(first, int(l.inRing)-1)))
	return first
}

func (l *Log) firstAfter(guess int, cutoff int64) int {
	return l.search(guess, func(e entry) bool { return e.stamp > cutoff })
}

// Covering returns the time of the entry with whose expiry the entries from
// index first on have given back the given units, 1 to Units(first).
func (l *Log) Covering(first int, units int64) int64 {
	if units != 1 {
		target := l.before(first) + uint64(units)
		first = l.search(first, func(e entry) bool { return int64(e.total-target) >= 0 })
	}
	if first == 0 {
		return l.oldest
	}
	return l.Stamp(first)
}

// search returns the first index at which found holds, or Len. It gallops away
// from guess, so its cost grows with the distance and not with the log.
func (l *Log) search(guess int, found func(entry) bool) int {
	low, high := guess, guess
	for step := 1; low > 0 && found(*l.at(low - 1)); step *= 2 {
		low, high = max(low-step, 0), low-1
	}
	for step := 1; high < l.Len() && !found(*l.at(high)); step *= 2 {
		low, high = high+1, min(high+step, l.Len())
	}
	return low + sort.Search(high-low, func(i int) bool { return found(*l.at(low + i)) })
}
