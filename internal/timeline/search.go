package timeline

// cursorsFrom is the length from which a log remembers where its windows begin.
const cursorsFrom = 64

// After returns the index of the first entry later than cutoff, or Len.
func (l *Log) After(cutoff int64) int {
	if l.size == 0 || l.Stamp(0) > cutoff {
		return 0
	}
	return l.search(1, 0, cutoff)
}

// start is After for a rate's window. The rate's place in its plan picks a cursor.
func (l *Log) start(rate int, cutoff int64) int {
	if l.wide == 0 && l.edge > cutoff {
		return 0
	}
	return l.seek(rate, cutoff)
}

// seek stands apart so that start is small enough to inline.
func (l *Log) seek(rate int, cutoff int64) int {
	if l.size == 0 || l.Stamp(0) > cutoff {
		return 0
	}
	if l.size < cursorsFrom {
		return l.search(l.Len()/2, 0, cutoff)
	}
	cursors := &l.needRare().cursors
	cursor := &cursors[rate%len(cursors)]
	first := l.search(int(max(l.size-*cursor, 0)), 0, cutoff)
	*cursor = l.size - int32(first)
	return first
}

// Covering returns the index of the entry with whose expiry the entries from
// first on have given back the given units, 1 to Units(first).
func (l *Log) Covering(first int, units int64) int {
	if l.wide == 0 || units == 1 {
		return first + int(units) - 1
	}
	return l.search(first, 1, l.before(first)+units-1)
}

// search returns the first entry whose stamp (column 0) or total (column 1) is
// past mark, or Len. It gallops away from guess, so its cost grows with the
// distance and not with the log.
func (l *Log) search(guess, column int, mark int64) int {
	low, high := 0, l.Len()
	guess = min(guess, high-1)
	for step := 1; low < high; step *= 2 {
		if guess < low || guess >= high {
			guess, step = int(uint(low+high)/2), l.Len()
		}
		if *l.word(guess<<l.wide + column)-mark > 0 {
			high, guess = guess, guess-step
		} else {
			low, guess = guess+1, guess+step
		}
	}
	return low
}
