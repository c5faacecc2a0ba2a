package timeline

import "slices"

// pageSize is the number of entries in a page: 4 KiB.
const pageSize = 256

// ring is a circular buffer in pages, so that resizing a long one moves page
// pointers and not entries. Its capacity is one short page or some whole ones.
type ring struct {
	pages          [][]entry  // nil until first written
	onePage        [1][]entry // pages, while there is only one
	capacity, head int

	// cursors are the positions at which each rate's window last began. They
	// are only guesses, which make the usual search one step long.
	cursors [4]uint32
}

// position returns where the entry i places after the head is.
func (r *ring) position(i int) uint {
	i += r.head
	if i >= r.capacity {
		i -= r.capacity
	}
	return uint(i)
}

// index undoes position.
func (r *ring) index(position uint32) int {
	i := int(position) - r.head
	if i < 0 {
		i += r.capacity
	}
	return i
}

func (r *ring) at(i int) *entry {
	position := r.position(i)
	return &r.pages[position/pageSize][position%pageSize]
}

func (r *ring) set(i int, e entry) {
	position := r.position(i)
	page := &r.pages[position/pageSize]
	if *page == nil {
		*page = make([]entry, pageSize)
	}
	(*page)[position%pageSize] = e
}

// resize makes room for at least capacity entries, and keeps the first size.
func (r *ring) resize(size, capacity int) {
	onePage := capacity <= pageSize
	if onePage || len(r.pages) <= 1 {
		page := make([]entry, min(capacity, pageSize))
		for i := range size {
			page[i] = *r.at(i)
		}
		r.onePage[0] = page
		r.pages, r.capacity, r.head = r.onePage[:], len(page), 0
	}
	if onePage {
		return
	}

	offset := r.head % pageSize
	pages := make([][]entry, pagesFor(max(capacity, offset+size)))
	for i := range pagesFor(offset + size) {
		pages[i] = r.pages[(r.head/pageSize+i)%len(r.pages)]
		if i == len(r.pages) { // the newest entries share the oldest ones' page
			pages[i] = slices.Clone(pages[i])
		}
	}
	*r = ring{pages: pages, capacity: len(pages) * pageSize, head: offset}
}

func pagesFor(entries int) int { return (entries + pageSize - 1) / pageSize }
