// Package headers writes a response's quota headers without allocating for each.
// It cuts their values from blocks that serve several responses, so a header that
// someone keeps holds on to a block: about a kilobyte.
package headers

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

const (
	valuesPerBlock = 32
	textPerBlock   = 512
	maxDigits      = 20
)

// Writer sets headers by their canonical names. It never hands out a part of a
// block twice, so editing one response's header changes no other. The zero value
// is ready, and is meant to be reused, by one goroutine at a time.
type Writer struct {
	values []string
	used   int
	text   strings.Builder
	// These numbers are often the same from one response to the next.
	limit, remaining, reset, retryAfter number
	// items are the rates last spelled out for draft 10, in a ring.
	items  [16]item
	newest int
}

type number struct {
	value int64
	text  string
}

// Set replaces a header's values with one.
func (w *Writer) Set(header http.Header, name, value string) {
	if w.used == len(w.values) {
		w.values, w.used = make([]string, valuesPerBlock), 0
	}
	// With no spare capacity, appending to this header leaves the next one alone.
	values := w.values[w.used : w.used+1 : w.used+1]
	values[0] = value
	w.used++
	header[name] = values
}

// small has the text of the numbers below 1,000, in three places each.
var small = func() string {
	var all []byte
	for n := range 1000 {
		all = fmt.Appendf(all, "%03d", n)
	}
	return string(all)
}()

func (w *Writer) format(last *number, n int64) string {
	if last.value != n || last.text == "" {
		w.reformat(last, n)
	}
	return last.text
}

func (w *Writer) reformat(last *number, n int64) {
	if n >= 0 && n < 1000 {
		text := small[3*n : 3*n+3]
		for len(text) > 1 && text[0] == '0' {
			text = text[1:]
		}
		last.value, last.text = n, text
		return
	}
	if w.text.Len()+maxDigits > w.text.Cap() {
		w.text.Reset()
		w.text.Grow(textPerBlock)
	}
	start := w.text.Len()
	if n > 0 && n/1000 == last.value/1000 { // a count that runs down keeps its thousands
		w.text.WriteString(last.text[:len(last.text)-3])
		w.text.WriteString(small[n%1000*3:][:3])
	} else {
		w.text.Write(strconv.AppendInt(make([]byte, 0, maxDigits), n, 10))
	}
	last.value, last.text = n, w.text.String()[start:]
}

// First is Header.Get for a name that is already canonical.
func First(header http.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
