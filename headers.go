package ginlimit

import (
	"strconv"
	"strings"
	"time"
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

func setRetryAfter(f *fields, wait time.Duration) {
	f.setNumber(headerRetryAfter, ceilDiv(wait, time.Second))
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
	if shown, ok := f.number(headerRemaining); ok && d.fits {
		shownReset, _ := f.number(headerReset)
		if shown < remaining || shown == remaining && shownReset > reset {
			return
		}
	}

	if l.rates != nil && d.result.Limit == l.rates[0].Limit {
		f.set(headerLimit, l.limitText)
	} else {
		f.setNumber(headerLimit, int64(d.result.Limit))
	}
	f.setNumber(headerRemaining, remaining)
	f.setNumber(headerReset, reset)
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
