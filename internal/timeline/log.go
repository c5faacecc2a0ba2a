// Package timeline is the arithmetic of one key's sliding log. It has no lock
// and no clock: times are nanoseconds from 0 up, and never run backwards.
//
// While every cost is 1, an entry is a stamp alone and counting is subtracting
// indexes. Any other cost gives each entry a running total too, which doubles the
// log's size, and keeps the units in a window one subtraction.
package timeline

// maxHeld is where overdrafts stop raising a log's total, short of overflow.
const maxHeld = 1 << 62

// Log holds a key's admissions, oldest first. The zero value is empty.
type Log struct {
	flat []int64 // a ring of words, unless they are in pages or all recent
	size int32   // in entries
	head uint16  // the oldest word's place in the ring, or in the first page
	// wide is 1 if a running total follows each stamp. Totals may wrap around:
	// only differences mean anything.
	wide  uint8
	fresh uint8 // how much of recent is in use
	// edge is the running total before the oldest entry. With no totals it is that
	// entry's stamp, which saves most decisions a cache miss.
	edge int64
	keep int64 // how long entries are kept
	// recent has the newest words, which join the ring once it is full. So a short
	// log needs no ring, and a long one misses the cache for it less often.
	recent [recentWords]int64
	rare   *rare
}

// rare is what only a few logs need.
type rare struct {
	pages [][]int64
	// After a move to a shorter window, the entries up to heldTo are kept for
	// heldKeep, if that is not 0.
	heldTo, heldKeep int64
	// cursors are how far from the newest entry each rate's window last began.
	// They are only guesses, which make the usual search a step or two long.
	cursors [4]int32
}

func (l *Log) needRare() *rare {
	if l.rare == nil {
		l.rare = new(rare)
	}
	return l.rare
}

// Restore makes the log one entry, which is kept for keep.
func (l *Log) Restore(stamp, cost, keep int64) {
	*l = Log{keep: keep}
	l.Append(stamp, cost)
}

// Single reports whether Restore can rebuild the log, and from what.
func (l *Log) Single() (cost, keep int64, ok bool) {
	return l.Units(0), l.keep, l.size == 1 && l.rare == nil
}

// Len returns the number of entries.
func (l *Log) Len() int { return int(l.size) }

// Stamp returns the time of entry i.
func (l *Log) Stamp(i int) int64 {
	if i|int(l.wide) == 0 {
		return l.edge
	}
	return l.stampAt(i)
}

// stampAt and total stand apart so that Stamp and Units are small enough to inline.
//
//go:noinline
func (l *Log) stampAt(i int) int64 { return *l.word(i << l.wide) }

// Units returns the cost of the entries from index first on.
func (l *Log) Units(first int) int64 {
	if l.wide == 0 {
		return int64(int(l.size) - first)
	}
	return l.total(first)
}

func (l *Log) total(first int) int64 { return l.before(l.Len()) - l.before(first) }

// before returns the running total ahead of entry i.
func (l *Log) before(i int) int64 {
	if l.wide == 0 {
		return int64(i)
	} else if i == 0 {
		return l.edge
	}
	return *l.word(2*i - 1)
}

func (l *Log) cost(i int) int64 { return l.before(i+1) - l.before(i) }

func (l *Log) set(i int, stamp, total int64) {
	*l.word(i << l.wide) = stamp
	if l.wide != 0 {
		*l.word(2*i + 1) = total
	}
}

// Append records an admission.
func (l *Log) Append(now, cost int64) {
	if cost != 1 {
		l.widen()
	}
	if l.fresh == recentWords {
		l.spill()
	}
	l.recent[l.fresh] = now
	if l.wide != 0 {
		total := l.before(l.Len())
		l.recent[l.fresh+1] = total + min(cost, max(1, maxHeld-(total-l.edge)))
	} else if l.size == 0 {
		l.edge = now
	}
	l.size++
	l.fresh += 1 << l.wide
}

// Drop removes the oldest entries.
func (l *Log) Drop(count int) {
	if l.wide != 0 {
		l.edge = l.before(count)
	}
	l.advance(count)
}

// Correct changes the cost of an entry with this stamp from charged to final,
// and removes it if final is 0. Entries alike in stamp and cost are
// interchangeable, so it takes the newest. Its time goes by the entries since.
func (l *Log) Correct(stamp, charged, final int64) {
	i := l.search(l.Len(), 0, stamp) - 1
	for i >= 0 && l.Stamp(i) == stamp && l.cost(i) != charged {
		i--
	}
	if i < 0 || l.Stamp(i) != stamp {
		return
	}
	gap := 1
	if final > 0 {
		gap = 0
		l.widen()
	}
	change := min(final-charged, max(0, maxHeld-l.Units(0)))
	for end := l.Len() - gap; i < end; i++ {
		if gap > 0 {
			*l.word(i << l.wide) = *l.word((i + 1) << l.wide)
		}
		if l.wide != 0 {
			*l.word(2*i + 1) = *l.word(2*(i+gap) + 1) + change
		}
	}
	l.size -= int32(gap)
	l.fresh -= min(l.fresh, uint8(gap)<<l.wide)
	l.advance(0)
}

// Alike returns the number of entries with this stamp and cost.
func (l *Log) Alike(stamp, cost int64) (count int) {
	for i := l.After(stamp - 1); i < l.Len() && l.Stamp(i) == stamp; i++ {
		if l.cost(i) == cost {
			count++
		}
	}
	return count
}
