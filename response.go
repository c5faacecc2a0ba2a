package ginlimit

import (
	"errors"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
)

// unavailableWait is the Retry-After of a 503.
const unavailableWait = time.Second

var (
	bodyLimited     = []byte(`{"error":"rate_limited"}`)
	bodyCostExceeds = []byte(`{"error":"cost_exceeds_limit"}`)
	bodyInvalidKey  = []byte(`{"error":"invalid_client"}`)
	bodyInvalidCost = []byte(`{"error":"invalid_cost"}`)
	bodyUnavailable = []byte(`{"error":"rate_limiter_unavailable"}`)
)

// respond sets d's headers, and answers and aborts the request unless it was
// admitted, which it reports.
func (l *Limiter) respond(c *gin.Context, d *decision) bool {
	f := newFields(c.Writer.Header())
	defer f.release()
	switch {
	case d.err != nil:
		l.fail(c, f, d.err)
	case !d.fits:
		d.result.RetryAfter = max(d.result.RetryAfter, earlierWait(c))
		l.setQuotaHeaders(f, d)
		setRetryAfter(f, d.result.RetryAfter)
		abort(c, f, http.StatusTooManyRequests, bodyLimited, l.onLimited, d.result)
	case !d.uncounted:
		l.setQuotaHeaders(f, d)
		if d.nextWait > 0 && d.nextWait > earlierWait(c) {
			c.Set(exhaustedKey{}, exhausted{l.clock, d.Now + int64(d.nextWait-d.behind)})
		}
	}
	return d.result.Allowed
}

func (l *Limiter) fail(c *gin.Context, f *fields, err error) {
	status, body := http.StatusServiceUnavailable, bodyUnavailable
	switch {
	case errors.Is(err, ErrInvalidKey):
		status, body = http.StatusBadRequest, bodyInvalidKey
	case errors.Is(err, ErrInvalidCost):
		status, body = http.StatusBadRequest, bodyInvalidCost
	case errors.Is(err, ErrCostExceedsLimit):
		status, body = http.StatusTooManyRequests, bodyCostExceeds
	default:
		setRetryAfter(f, max(unavailableWait, earlierWait(c)))
	}
	abort(c, f, status, body, l.onError, err)
}

// abort ends the chain, and has custom answer, or else sends body.
func abort[T any](c *gin.Context, f *fields, status int, body []byte, custom func(*gin.Context, T), cause T) {
	c.Abort()
	c.Status(status)
	if custom != nil {
		custom(c, cause)
		return
	}
	f.set("Content-Type", "application/json; charset=utf-8")
	_, _ = c.Writer.Write(body) // a client that has gone needs no answer
}

// exhausted is left on a request by a limiter that admitted it but would refuse
// its retry, so that a later limiter's Retry-After covers both.
type exhausted struct {
	clock *steadyClock
	until int64
}

type exhaustedKey struct{}

// earlierWait returns how long the limiters before this one would refuse a retry.
func earlierWait(c *gin.Context) time.Duration {
	value, _ := c.Get(exhaustedKey{})
	if earlier, ok := value.(exhausted); ok {
		return time.Duration(earlier.until - earlier.clock.shown())
	}
	return 0
}
