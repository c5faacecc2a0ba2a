package ginlimit

import (
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginlimit/ginlimit/internal/headers"
	"github.com/ginlimit/ginlimit/internal/quota"
)

// never is the wait of a request that would fail again however long it waited.
const never = time.Duration(math.MaxInt64)

var (
	bodyLimited     = []byte(`{"error":"rate_limited"}`)
	bodyCostExceeds = []byte(`{"error":"cost_exceeds_limit"}`)
	bodyInvalidKey  = []byte(`{"error":"invalid_client"}`)
	bodyInvalidCost = []byte(`{"error":"invalid_cost"}`)
	bodyUnavailable = []byte(`{"error":"rate_limiter_unavailable"}`)
)

// rejection returns the response to a rejected attempt.
func (a *attempt) rejection() (status int, body []byte, wait time.Duration) {
	switch {
	case a.Err == nil:
		return http.StatusTooManyRequests, bodyLimited, a.Wait() + a.behind
	case errors.Is(a.Err, ErrInvalidKey):
		return http.StatusBadRequest, bodyInvalidKey, never
	case errors.Is(a.Err, ErrInvalidCost):
		return http.StatusBadRequest, bodyInvalidCost, never
	case errors.Is(a.Err, ErrCostExceedsLimit):
		return http.StatusTooManyRequests, bodyCostExceeds, never
	case a.ErrWait > 0:
		return http.StatusServiceUnavailable, bodyUnavailable, a.ErrWait + a.behind
	}
	return http.StatusServiceUnavailable, bodyUnavailable, time.Second
}

// blocker returns the attempt that holds the request back longest, or nil.
func (g *group) blocker() (blocker *attempt) {
	var longest time.Duration
	for i := range g.attempts {
		if a := &g.attempts[i]; !a.dryRun && a.isRejected() {
			if _, _, wait := a.rejection(); blocker == nil || wait > longest {
				blocker, longest = a, wait
			}
		}
	}
	return blocker
}

// respond sets the headers, and reports whether the request may go on. If not, it
// has answered it. Only middleware makes the limiters before it give back.
func (g *group) respond(c *gin.Context, middleware bool) bool {
	if blocker := g.blocker(); blocker != nil {
		g.reject(c, blocker, middleware)
		return false
	}
	g.setQuotaHeaders(c, nil, 0)
	for i := range g.attempts {
		if a := &g.attempts[i]; a.Recorded && !a.dryRun && a.Wait() > 0 {
			noteWait(c, a, !middleware || a.limiter.http.shield)
		}
	}
	return true
}

func (g *group) reject(c *gin.Context, a *attempt, middleware bool) {
	header, earlier := c.Writer.Header(), readNote(c)
	status, body, wait := a.rejection()
	if middleware && status == http.StatusTooManyRequests {
		defer c.AddParam(refusal.Key, refusal.Value) // last, as a custom handler may route the request anew
		headers.Withdraw(header)
		earlier.charged = earlier.standing
	}
	if wait = max(wait, earlier.charged.Wait()); wait != never {
		g.headers.RetryAfter(header, wait)
	}
	c.Abort()
	c.Status(status)
	if a.Err == nil {
		g.setQuotaHeaders(c, a, wait)
	}
	g.headers.Set(header, "Cache-Control", "no-store")

	switch custom := &a.limiter.http; {
	case a.Err != nil && custom.onError != nil:
		custom.onError(c, a.Err)
	case a.Err == nil && custom.onLimited != nil:
		var result Result
		a.report(&result)
		result.RetryAfter = wait
		custom.onLimited(c, result)
	default:
		g.headers.Set(header, "Content-Type", "application/json; charset=utf-8")
		_, _ = c.Writer.Write(body) // a client that has gone needs no answer
	}
}

// setQuotaHeaders describes every attempt. X-RateLimit has room for one: the
// refuser, who asks for this wait, or else whichever has least remaining.
func (g *group) setQuotaHeaders(c *gin.Context, refuser *attempt, wait time.Duration) {
	var shown headers.Quota
	for i := range g.attempts {
		a := &g.attempts[i]
		if a.dryRun || a.Uncounted || a.Err != nil {
			continue
		}
		l, result := a.limiter, Result{}
		a.report(&result)
		if a == refuser {
			result.RetryAfter = wait
		}
		if l.http.headers&HeadersXRateLimit != 0 && (refuser == nil || a == refuser) {
			reset := l.clock.Wall(a.Now) - a.behind + result.ResetAfter
			shown = shown.Scarcer(headers.Quota{Limit: result.Limit, Remaining: result.Remaining, Reset: quota.CeilDiv(reset, time.Second)})
		}
		if l.http.headers&HeadersDraft10 != 0 {
			g.headers.Draft10(c.Writer.Header(), &a.Call, a.behind)
		}
		if l.http.writeHeaders != nil {
			l.http.writeHeaders(c, result)
		}
	}
	g.headers.XRateLimit(c.Writer.Header(), shown, refuser == nil)
}
