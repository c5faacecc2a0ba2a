package timeline

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// A wrong guess or a roomy ring gives the right answers, only slowly. So these
// tests look inside.

// sliding returns a log of the times 700 to 1699, whose ring has wrapped.
func sliding() *Log {
	log := new(Log)
	for now := range int64(1700) {
		log.Retain(now, 1000)
		log.Append(now, 1, 1000)
	}
	return log
}

func TestEachRateRemembersWhereItsWindowBegan(t *testing.T) {
	log := sliding()
	for rate, window := range []int64{1, 100, 900} {
		log.Start(rate, 1699, window)
	}
	log.ring.cursors[3] = uint32(log.ring.head)
	log.Start(3, 1699, 1000)
	var guesses []int
	for _, cursor := range log.ring.cursors {
		guesses = append(guesses, log.ring.index(cursor))
	}
	assert.Equal(t, []int{int(log.inRing) - 1, 900, 100, 0}, guesses)

	log.Start(2, 1699, 5000)
	assert.Equal(t, 100, log.ring.index(log.ring.cursors[2]), "the whole log needs no search")
}

func TestASearchCostsByItsDistance(t *testing.T) {
	log := sliding()
	for distance, most := range map[int]int{0: 2, 1: 3, -1: 3, 400: 19, -400: 19} {
		looks := 0
		assert.Equal(t, 500, log.search(500-distance, func(e entry) bool {
			looks++
			return e.stamp >= 1200
		}))
		assert.LessOrEqual(t, looks, most, distance)
	}
}

func TestARingIsNoLargerThanItNeedsToBe(t *testing.T) {
	for capacity, want := range map[int]int{100: 100, 256: 256, 257: 512, 512: 512} {
		log := sliding()
		log.ring.resize(100, capacity)
		assert.Equal(t, want, log.ring.capacity, capacity)
		assert.EqualValues(t, 799, log.ring.at(99).stamp)
	}
	log := sliding()
	log.ring.resize(500, 501)
	assert.Equal(t, 768, log.ring.capacity, "the oldest entry is part-way through its page")
}
