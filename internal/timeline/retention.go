package timeline

// Retain makes window the longest window in force, and drops entries that
// neither it nor the windows they were admitted under still need.
func (l *Log) Retain(now, window int64) {
	if l.size == 0 {
		l.keep = window
		return
	}
	cutoff := now - window
	if window != l.keep || l.held() {
		cutoff = l.changeWindow(now, window)
	}
	if l.Stamp(0) <= cutoff {
		l.Drop(l.After(cutoff))
		if l.wide != 0 && l.Units(0) == int64(l.size) { // only unit costs are left
			l.rebuild(0)
		}
	}
}

func (l *Log) held() bool { return l.rare != nil && l.rare.heldKeep != 0 }

// changeWindow holds what is in the log for the old window, if the new one is
// shorter. It returns the time up to which the oldest entries can go.
//
// There is one hold at a time. While it lasts, a move between two shorter
// windows keeps entries for the longer of those.
func (l *Log) changeWindow(now, window int64) (cutoff int64) {
	if l.held() && (now >= l.rare.heldTo+l.rare.heldKeep || l.keep >= l.rare.heldKeep) {
		l.rare.heldKeep = 0
	}
	if window < l.keep && !l.held() {
		l.needRare().heldTo, l.rare.heldKeep, l.keep = l.Stamp(l.Len()-1), l.keep, window
	}
	if l.keep = max(l.keep, window); !l.held() {
		return now - l.keep
	}
	// What has run out behind the held entries goes once it outnumbers them.
	if held, live := l.After(l.rare.heldTo), l.After(now-l.keep); live > 2*held {
		l.cut(held, live)
	}
	return now - max(l.keep, l.rare.heldKeep)
}

// cut removes the entries from index from up to to, by moving the older ones.
func (l *Log) cut(from, to int) {
	gap, units := to-from, l.before(to)-l.before(from)
	edge := l.before(0) + units
	for i := from - 1; i >= 0; i-- {
		l.set(i+gap, l.Stamp(i), l.before(i+1)+units)
	}
	l.edge = edge
	l.advance(gap)
}

// Expires returns the time from which the whole log may be forgotten.
func (l *Log) Expires() int64 {
	if l.size == 0 {
		return 0
	}
	newest := l.Stamp(l.Len() - 1)
	if l.held() { // the entry at heldTo may have been given back
		return max(newest+l.keep, min(l.rare.heldTo, newest)+l.rare.heldKeep)
	}
	return newest + l.keep
}
