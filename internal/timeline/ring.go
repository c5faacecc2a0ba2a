package timeline

import "slices"

// All but a log's recent words are in one ring, up to flatWords. Beyond that they
// are in a queue of pages, so that growing never copies them under a shard's lock.
const (
	recentWords = 4
	flatWords   = 2048
	pageWords   = 128
	// The rare part takes rareWords, for which a log has room from rareFrom entries on.
	rareWords = 8
	rareFrom  = 32
)

// stored returns the number of words in the ring or the pages.
func (l *Log) stored() int { return int(l.size)<<l.wide - int(l.fresh) }

func (l *Log) word(i int) *int64 {
	if past := i - l.stored(); past >= 0 {
		return &l.recent[past]
	}
	return l.storedWord(i)
}

func (l *Log) storedWord(i int) *int64 {
	i += int(l.head)
	if l.flat == nil {
		return &l.rare.pages[uint(i)/pageWords][uint(i)%pageWords]
	}
	if i >= len(l.flat) {
		i -= len(l.flat)
	}
	return &l.flat[i]
}

func (l *Log) paged() bool { return l.flat == nil && l.rare != nil && l.rare.pages != nil }

// allowance is the most words that the ring may take up once the log has one more
// entry. With the log itself and its slot, that is 128 bytes and 12 for each entry,
// or 20 with totals.
func (l *Log) allowance() int {
	entries := l.Len() + 1
	words := entries<<l.wide + entries/2 - 2
	if l.rare != nil && (entries >= rareFrom || !l.held()) { // a short log that is held has no room to spare
		words -= rareWords
	}
	return words
}

// spill empties recent.
func (l *Log) spill() {
	stored := l.stored()
	if l.paged() {
		if int(l.head)+stored+recentWords > len(l.rare.pages)*pageWords {
			l.rare.pages = append(l.rare.pages, make([]int64, pageWords))
		}
	} else if stored+recentWords > len(l.flat) {
		l.rebuild(l.wide)
		return
	}
	for i := range l.recent {
		*l.storedWord(stored + i) = l.recent[i]
	}
	l.fresh = 0
}

// widen gives every entry its running total.
func (l *Log) widen() {
	if l.wide == 0 {
		l.rebuild(1)
	}
}

// advance removes the oldest entries, and gives back room.
func (l *Log) advance(entries int) {
	words := entries << l.wide
	if past := words - l.stored(); past > 0 {
		words -= past
		l.fresh = uint8(copy(l.recent[:], l.recent[past:l.fresh]))
	}
	l.size -= int32(entries)
	head := int(l.head) + words
	if l.paged() {
		pages, gone := l.rare.pages, head/pageWords
		l.head = uint16(head % pageWords)
		used := gone + (int(l.head)+l.stored()+pageWords-1)/pageWords
		clear(pages[:gone])
		clear(pages[used:])
		if l.rare.pages = pages[gone:used]; gone > used-gone {
			l.rare.pages = slices.Clone(l.rare.pages)
		}
		if l.stored() < flatWords*2/3 {
			l.rebuild(l.wide)
		}
	} else if l.flat != nil {
		if head >= len(l.flat) {
			head -= len(l.flat)
		}
		if l.head = uint16(head); len(l.flat) > l.allowance() {
			l.rebuild(l.wide)
		}
	}
	if l.wide == 0 {
		l.edge = *l.word(0)
	}
}

// rebuild copies the log to storage of the right size, with room for one more entry.
func (l *Log) rebuild(wide uint8) {
	old := *l
	l.flat, l.head, l.fresh, l.wide = nil, 0, 0, wide
	if l.Len()+1 < rareFrom && !old.held() {
		l.rare = nil
	} else if old.paged() {
		copied := *old.rare
		l.rare, copied.pages = &copied, nil
	}
	switch words := l.Len() << wide; {
	case words < recentWords:
		l.fresh = uint8(words)
	case words > flatWords:
		l.needRare().pages = make([][]int64, words/pageWords+1)
		for i := range l.rare.pages {
			l.rare.pages[i] = make([]int64, pageWords)
		}
	default:
		// The allocator rounds up by at most 32/27, and the ring uses what it adds.
		l.flat = slices.Grow(l.flat, max(words, l.allowance()*27/32))
		l.flat = l.flat[:cap(l.flat)]
	}

	if l.flat != nil && (old.flat != nil || old.stored() == 0) && wide == old.wide {
		ring := l.flat[:old.stored()]
		copy(ring[copy(ring, old.flat[old.head:]):], old.flat)
		copy(l.flat[len(ring):], old.recent[:old.fresh])
		return
	}
	for i := range l.Len() {
		l.set(i, *old.word(i << old.wide), old.before(i+1))
	}
	if l.edge = old.before(0); wide == 0 {
		l.edge = *l.word(0)
	}
}
