package timeline

// Retain makes window the longest window in force, and drops the entries that
// neither it nor the windows they were admitted under still need.
func (l *Log) Retain(now, window int64) {
	if now >= l.Expires() {
		l.drop(l.Len())
		l.keep, l.heldKeep, l.heldUntil = window, 0, 0
		return
	}
	if now >= l.heldUntil {
		l.heldKeep = 0
		if window < l.keep {
			l.heldKeep, l.heldUntil, l.keep = l.keep, l.Expires(), window
		}
	}
	l.keep = max(l.keep, window)
	cutoff := now - max(l.keep, l.heldKeep)
	if l.oldest <= cutoff {
		l.drop(l.firstAfter(0, cutoff))
	}
}

// Expires returns the time from which the whole log may be forgotten.
func (l *Log) Expires() int64 {
	if l.size == 0 {
		return 0
	}
	return max(l.Stamp(l.Len()-1)+l.keep, l.heldUntil)
}
