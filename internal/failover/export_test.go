package failover

// Known returns the number of keys that have more to them than a mirrored log.
func (s *Shared) Known() (keys int) {
	for _, g := range s.guards {
		for i := range g.stripes {
			g.stripes[i].mu.Lock()
			keys += g.stripes[i].keys.Len()
			g.stripes[i].mu.Unlock()
		}
	}
	return keys
}

// Replaying reports whether a pass over the backlogs on real time is still to come.
func (s *Shared) Replaying() bool { return s.guards[""].replayDue.Load() }
