package headers

import (
	"net/http"
	"strconv"
	"time"

	"github.com/ginlimit/ginlimit/internal/quota"
)

// These index the header map directly, so they are in net/http's canonical form.
const (
	limitName      = "X-Ratelimit-Limit"
	remainingName  = "X-Ratelimit-Remaining"
	resetName      = "X-Ratelimit-Reset"
	policyName     = "Ratelimit-Policy"
	quotaName      = "Ratelimit"
	retryAfterName = "Retry-After"
)

// RetryAfter sets Retry-After, in whole seconds, rounded up.
func (w *Writer) RetryAfter(header http.Header, wait time.Duration) {
	w.Set(header, retryAfterName, w.format(&w.retryAfter, quota.CeilDiv(wait, time.Second)))
}

// Quota is what the X-RateLimit headers say. The zero value says nothing.
type Quota struct {
	Limit, Remaining int
	Reset            int64
}

// Scarcer returns the quota with less remaining, or as little for longer, or else later.
func (q Quota) Scarcer(later Quota) Quota {
	if q.Limit != 0 && (q.Remaining < later.Remaining || q.Remaining == later.Remaining && q.Reset > later.Reset) {
		return q
	}
	return later
}

// XRateLimit sets the three X-RateLimit headers. If yield is set, it leaves alone
// those of an earlier limiter that show a scarcer quota.
func (w *Writer) XRateLimit(header http.Header, q Quota, yield bool) {
	if q.Limit == 0 || yield && len(header) > 0 && shown(header).Scarcer(q) != q {
		return
	}
	w.Set(header, limitName, w.format(&w.limit, int64(q.Limit)))
	w.Set(header, remainingName, w.format(&w.remaining, int64(q.Remaining)))
	w.Set(header, resetName, w.format(&w.reset, q.Reset))
}

// shown reads what is needed to compare quotas, for which any limit will do.
func shown(header http.Header) Quota {
	if text := First(header, remainingName); text != "" {
		if remaining, err := strconv.Atoi(text); err == nil {
			reset, _ := strconv.ParseInt(First(header, resetName), 10, 64)
			return Quota{Limit: 1, Remaining: remaining, Reset: reset}
		}
	}
	return Quota{}
}

// Withdraw removes what earlier limiters said was left, which stops being true
// once they give their charges back.
func Withdraw(header http.Header) {
	if len(header) > 0 {
		delete(header, limitName)
		delete(header, remainingName)
		delete(header, resetName)
		delete(header, policyName)
		delete(header, quotaName)
	}
}
