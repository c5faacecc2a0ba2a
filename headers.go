package ginlimit

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
)

// Headers picks the quota headers of a response. Join values with |.
type Headers uint8

const (
	// HeadersNone sends no quota headers.
	HeadersNone Headers = 0
	// HeadersXRateLimit sends X-RateLimit-Limit, X-RateLimit-Remaining and
	// X-RateLimit-Reset, a Unix time, for the binding rate.
	HeadersXRateLimit Headers = 1
	// HeadersDraft10 sends RateLimit-Policy and RateLimit as in
	// draft-ietf-httpapi-ratelimit-headers-10, with an item for each rate.
	HeadersDraft10 Headers = 2
)

// These index the header map directly, so they are in net/http's canonical form.
const (
	headerLimit      = "X-Ratelimit-Limit"
	headerRemaining  = "X-Ratelimit-Remaining"
	headerReset      = "X-Ratelimit-Reset"
	headerPolicy     = "Ratelimit-Policy"
	headerQuota      = "Ratelimit"
	headerRetryAfter = "Retry-After"
)

// fields sets a response's headers with one allocation for all their values.
type fields struct {
	header http.Header
	values []string
}

func newFields(c *gin.Context, expected int) fields {
	return fields{c.Writer.Header(), make([]string, 0, expected)}
}

// set leaves the value no spare capacity, so that appending to one header does
// not overwrite the next.
func (f *fields) set(name, value string) {
	n := len(f.values)
	f.values = append(f.values, value)
	f.header[name] = f.values[n : n+1 : n+1]
}

func (f *fields) setRetryAfter(wait time.Duration) {
	f.set(headerRetryAfter, strconv.FormatInt(ceilDiv(wait, time.Second), 10))
}

func (l *Limiter) setQuotaHeaders(f *fields, d *decision) {
	if l.headers&HeadersXRateLimit != 0 {
		l.setXRateLimit(f, d)
	}
	if l.headers&HeadersDraft10 != 0 {
		addDraft10(f, d)
	}
}

// setXRateLimit shows d, unless it was admitted and an earlier limiter has shown
// a scarcer quota.
func (l *Limiter) setXRateLimit(f *fields, d *decision) {
	remaining := int64(d.result.Remaining)
	reset := ceilDiv(time.Duration(d.Now)-d.behind+l.clock.wallOffset(d.Now)+d.result.ResetAfter, time.Second)
	if shown, ok := headerInt(f.header, headerRemaining); ok && d.fits {
		shownReset, _ := headerInt(f.header, headerReset)
		if shown < remaining || shown == remaining && shownReset > reset {
			return
		}
	}

	if l.rates != nil && d.result.Limit == l.rates[0].Limit {
		f.set(headerLimit, l.limitText)
	} else {
		f.set(headerLimit, strconv.Itoa(d.result.Limit))
	}
	digits := strconv.AppendInt(make([]byte, 0, 48), remaining, 10)
	both := string(strconv.AppendInt(digits, reset, 10)) // one allocation for two numbers
	f.set(headerRemaining, both[:len(digits)])
	f.set(headerReset, both[len(digits):])
}

func headerInt(header http.Header, name string) (int64, bool) {
	values := header[name]
	if len(values) == 0 {
		return 0, false
	}
	n, err := strconv.ParseInt(values[0], 10, 64)
	return n, err == nil
}

// addDraft10 adds an item for each of d's rates to both lists, after those of
// earlier limiters. An item's name is like "api:100/60s".
func addDraft10(f *fields, d *decision) {
	policy := append(make([]byte, 0, 256), strings.Join(f.header[headerPolicy], ", ")...)
	quota := append(make([]byte, 0, 256), strings.Join(f.header[headerQuota], ", ")...)
	for i, usage := range d.usage() {
		rate := d.Rates[i]
		// Go quotes printable ASCII just as structured fields do.
		name := strconv.AppendQuote(make([]byte, 0, 64), d.Name)
		name = appendNumber(name[:len(name)-1], ":", int64(rate.Limit))
		name = strconv.AppendFloat(append(name, '/'), rate.Window.Seconds(), 'f', -1, 64)
		name = append(name, `s"`...)

		policy = appendNumber(appendItem(policy, name), ";q=", int64(rate.Limit))
		policy = appendNumber(policy, ";w=", ceilDiv(rate.Window, time.Second))
		quota = appendNumber(appendItem(quota, name), ";r=", int64(usage.Remaining))
		quota = appendNumber(quota, ";t=", ceilDiv(usage.ResetAfter, time.Second))
	}
	f.set(headerPolicy, string(policy))
	f.set(headerQuota, string(quota))
}

func appendItem(list, name []byte) []byte {
	if len(list) > 0 {
		list = append(list, ", "...)
	}
	return append(list, name...)
}

func appendNumber(text []byte, label string, n int64) []byte {
	return strconv.AppendInt(append(text, label...), n, 10)
}
