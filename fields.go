package ginlimit

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
)

const (
	valuesPerBlock = 32
	textPerBlock   = 512
)

// fields sets a response's headers, by their canonical names. It cuts the values
// from blocks that serve several responses, and never hands out a part twice, so
// editing one response's header changes no other.
type fields struct {
	header http.Header
	values []string // the rest of the block
	text   strings.Builder
}

var fieldsPool = sync.Pool{New: func() any { return new(fields) }}

func newFields(header http.Header) *fields {
	f := fieldsPool.Get().(*fields)
	f.header = header
	return f
}

func (f *fields) release() {
	f.header = nil
	fieldsPool.Put(f)
}

func (f *fields) set(name, value string) {
	if len(f.values) == 0 {
		f.values = make([]string, valuesPerBlock)
	}
	f.values[0] = value
	// With no spare capacity, appending to this header leaves the next one alone.
	f.header[name], f.values = f.values[:1:1], f.values[1:]
}

func (f *fields) setNumber(name string, n int64) {
	digits := strconv.AppendInt(make([]byte, 0, 20), n, 10)
	if f.text.Len()+len(digits) > f.text.Cap() {
		f.text.Reset()
		f.text.Grow(textPerBlock)
	}
	start := f.text.Len()
	f.text.Write(digits)
	f.set(name, f.text.String()[start:])
}

// number returns a header that is already set, if it is a number.
func (f *fields) number(name string) (int64, bool) {
	text := firstValue(f.header, name)
	if text == "" {
		return 0, false
	}
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil
}
