// Package table is a hash table of values that expire, keyed by fingerprints.
// It stands in for a Go map, which never shrinks, and which would take over 80
// bytes for each 32-byte slot at a million keys. It has no lock and no clock.
package table

import (
	"iter"
	"math"
	"slices"
)

// Never is the expiry that Sweep reports for an empty table.
const Never = math.MaxInt64

// Slot is one key's place in a Table.
type Slot[V any] struct {
	id      uint64 // 0 marks a free slot
	Expires int64
	Value   V
}

// Table maps non-zero, evenly spread ids to slots, by linear probing. The zero
// value is empty. A *Slot is valid until the next Insert, Delete or Sweep.
type Table[V any] struct {
	slots []Slot[V]
	used  int
}

// Len returns the number of ids held.
func (t *Table[V]) Len() int { return t.used }

// Find returns id's slot, or nil.
func (t *Table[V]) Find(id uint64) *Slot[V] {
	if t.used == 0 {
		return nil
	}
	if slot := &t.slots[t.probe(id)]; slot.id == id {
		return slot
	}
	return nil
}

// Insert returns a new slot for id, which the table must not hold.
func (t *Table[V]) Insert(id uint64) *Slot[V] {
	t.used++
	if t.used*50 > len(t.slots)*41 {
		t.resize()
	}
	slot := &t.slots[t.probe(id)]
	slot.id = id
	return slot
}

// Delete removes id, which the table must hold.
func (t *Table[V]) Delete(id uint64) { t.free(t.probe(id)) }

// From visits every slot in use once, beginning at a place that start picks. The
// table must not change meanwhile.
func (t *Table[V]) From(start uint64) iter.Seq2[uint64, *Slot[V]] {
	return func(yield func(uint64, *Slot[V]) bool) {
		i := t.home(start)
		for range t.slots {
			if slot := &t.slots[i]; slot.id != 0 && !yield(slot.id, slot) {
				return
			}
			i = t.next(i)
		}
	}
}

// Sweep removes what has expired by now, shrinks the table if that leaves it
// mostly empty, and returns the earliest expiry left. Before it relies on a slot's
// expiry, renew may put that off.
func (t *Table[V]) Sweep(now int64, renew func(*Slot[V])) (earliest int64) {
	earliest = Never
	for i := range t.slots {
		for slot := &t.slots[i]; slot.id != 0 && slot.Expires < earliest; {
			if renew(slot); slot.Expires <= now {
				t.free(i)
			} else {
				earliest = min(earliest, slot.Expires)
			}
		}
	}
	if t.used*4 < len(t.slots) {
		t.resize()
	}
	return earliest
}

// probe returns the index of id, or of the free slot where it belongs.
func (t *Table[V]) probe(id uint64) int {
	i := t.home(id)
	for t.slots[i].id != id && t.slots[i].id != 0 {
		i = t.next(i)
	}
	return i
}

// free empties a slot, and moves back the slots that had probed past it.
func (t *Table[V]) free(hole int) {
	for i := t.next(hole); t.slots[i].id != 0; i = t.next(i) {
		if t.distance(t.home(t.slots[i].id), i) >= t.distance(hole, i) {
			t.slots[hole], hole = t.slots[i], i
		}
	}
	t.slots[hole] = Slot[V]{}
	t.used--
}

// resize makes the table at most 72% full. Insert lets it reach 82%.
func (t *Table[V]) resize() {
	old := t.slots
	t.slots = nil
	if t.used == 0 {
		return
	}
	t.slots = slices.Grow(t.slots, t.used*25/18+2)
	t.slots = t.slots[:cap(t.slots)] // use what the allocator rounded up
	for _, slot := range old {
		if slot.id != 0 {
			t.slots[t.probe(slot.id)] = slot
		}
	}
}

// home scales the low half of id to an index.
func (t *Table[V]) home(id uint64) int {
	return int(uint64(uint32(id)) * uint64(len(t.slots)) >> 32)
}

func (t *Table[V]) next(i int) int {
	if i+1 == len(t.slots) {
		return 0
	}
	return i + 1
}

func (t *Table[V]) distance(from, to int) int {
	if to < from {
		return to - from + len(t.slots)
	}
	return to - from
}
