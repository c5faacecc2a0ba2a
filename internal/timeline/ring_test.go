package timeline

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginlimit/ginlimit/internal/quota"
)

// owned returns the bytes that a log points to.
func (l *Log) owned() int {
	bytes := 8 * cap(l.flat)
	if l.rare != nil {
		bytes += 8*rareWords + 24*cap(l.rare.pages) + 8*pageWords*len(l.rare.pages)
	}
	return bytes
}

// measure uses a cursor, if the log is long enough to have one.
func (l *Log) measure(now int64, window int) int {
	var usage [1]quota.Usage
	l.Measure([]quota.Rate{{Limit: 1 << 30, Window: time.Duration(window)}}, 1, now, usage[:])
	return 1<<30 - usage[0].Remaining
}

func TestALogIsWithinItsAllowanceAtEverySize(t *testing.T) {
	for cost, perEntry := range map[int64]int{1: 12, 3: 20} {
		for _, most := range []int64{40, 70, 100, 300, 3000} {
			var log Log
			for now := range most {
				log.Append(now, cost)
				log.measure(now, 1)
				require.LessOrEqual(t, log.owned(), max(perEntry*log.Len()-16, 0), "grown to %d", log.Len())
			}
			for log.Len() > 0 { // a decision drops entries, and then adds one
				log.Drop(1)
				require.LessOrEqual(t, log.owned(), max(perEntry*(log.Len()+1)-16, 0), "shrunk to %d", log.Len())
			}
		}
	}
}

func TestOnlyALongLogHasARarePart(t *testing.T) {
	var log Log
	for now := range int64(cursorsFrom) {
		assert.Nil(t, log.rare)
		log.Append(now, 1)
		log.measure(now, 1)
	}
	for log.Len() > 0 {
		log.rebuild(0)
		assert.Equal(t, log.Len()+1 >= rareFrom, log.rare != nil, log.Len())
		log.Drop(1)
	}
}

func TestASteadyLogAllocatesNothingButPages(t *testing.T) {
	for _, cost := range []int64{1, 3} {
		for entries := int64(1); entries < 3000; entries += 1 + entries/80*entries/2 {
			var log Log
			var now int64
			turn := func() {
				for range 2*entries + 8 {
					now++
					log.Retain(now, entries)
					log.measure(now, 2)
					log.Append(now, cost)
				}
			}
			allocations, allowed := testing.AllocsPerRun(1, turn), int64(0)
			if log.paged() {
				allowed = entries / 20
			}
			require.LessOrEqual(t, int64(allocations), allowed, "%d entries of cost %d", entries, cost)
		}
	}
}

func TestALogLetsGoOfTheListOfPagesThatItLost(t *testing.T) {
	for dropped, copied := range map[int]bool{16: false, 17: true} {
		var log Log
		for now := range int64(32*pageWords + 1) {
			log.Append(now, 1)
		}
		first := &log.rare.pages[dropped]
		log.Drop(dropped * pageWords)
		assert.Equal(t, copied, first != &log.rare.pages[0])
	}
}

// A search that strayed to a page that is taken away would panic.
func TestASearchStaysNearItsGuess(t *testing.T) {
	const entries = 100 * pageWords
	var log Log
	for now := range int64(entries + 1) {
		log.Append(now, 1)
	}
	assert.Equal(t, 3000, log.measure(entries, 3000))
	for i := range log.rare.pages {
		if i != 0 && i != (entries-3000)/pageWords && i != 99 {
			log.rare.pages[i] = nil
		}
	}
	for _, window := range []int{3000, 3009, 2990} {
		assert.Equal(t, window, log.measure(entries, window))
	}
	assert.Equal(t, []int{6, 6, entries - 5}, []int{log.After(5), log.search(0, 0, 5), log.search(log.Len(), 0, entries-6)})
}
