// Package ginlimit is exact rate-limit middleware for Gin.
//
//	router.Use(ginlimit.New(ginlimit.WithLimit(100), ginlimit.WithWindow(time.Minute)))
//
// It keeps a sliding log for each client, and so promises that:
//
//  1. no client is admitted more than the limit in any interval of the window's length;
//  2. a request that fits is admitted;
//  3. a client who waits for Retry-After gets in, and one who waits a second less does not;
//  4. all of this can be tested on a mock clock, through [WithClock].
package ginlimit

import (
	"errors"
	"fmt"

	"github.com/gin-gonic/gin"
)

// New returns middleware with a quota of its own: by default, 60 requests a
// minute for each client address. It panics with [NewLimiter]'s error.
func New(opts ...Option) gin.HandlerFunc {
	l, err := NewLimiter(opts...)
	if err != nil {
		panic(err)
	}
	return l.Handler()
}

// Handler returns the limiter as middleware. Mounted on several routes, it gives
// them one quota. A request is charged each time that it passes the handler.
func (l *Limiter) Handler() gin.HandlerFunc {
	return func(c *gin.Context) {
		if l.skip != nil && l.skip(c) {
			return
		}
		var d decision
		d.Key, d.err = l.Key(c)
		if l.finalCost != nil {
			d.Mode = ModeProvisional
		}
		l.enforce(c, &d)
		if l.finalCost != nil && d.result.Allowed {
			c.Next()
			l.correct(c, &d)
		}
	}
}

// Enforce does the middleware's work from inside a handler, for a key that only
// the handler knows. If it returns false it has answered the request, and the
// handler must return. It always fails on a limiter with [WithFinalCost].
func (l *Limiter) Enforce(c *gin.Context, key string) bool {
	if l.skip != nil && l.skip(c) {
		return true
	}
	d := decision{Request: Request{Key: key}}
	if l.finalCost != nil {
		d.err = errEnforceFinalCost
		l.warnEnforce.Do(func() { l.log().Error(errEnforceFinalCost.Error()) })
	}
	return l.enforce(c, &d)
}

// Key returns the key that Handler would use. Its errors match [ErrInvalidKey].
func (l *Limiter) Key(c *gin.Context) (string, error) {
	key, err := l.keyFunc(c)
	l.warnOfIgnoredProxy(c)
	if err == nil {
		err = checkKey(key)
	}
	if err == nil {
		return key, nil
	}
	if !errors.Is(err, ErrInvalidKey) {
		err = fmt.Errorf("%w: %w", ErrInvalidKey, err)
	}
	return "", err
}

// enforce decides a request and answers it, and reports whether it may go on.
func (l *Limiter) enforce(c *gin.Context, d *decision) bool {
	d.Cost, d.dryRun = 1, l.dryRun
	if l.cost != nil && d.err == nil {
		d.Cost = l.cost(c)
	}
	l.charge(c, d)
	return l.dryRun || l.respond(c, d)
}

// correct replaces an admitted request's charge with its final cost.
func (l *Limiter) correct(c *gin.Context, d *decision) {
	final := l.finalCost(c, d.Cost)
	if final < 0 {
		l.warnFinalCost.Do(func() {
			l.log().Error("ginlimit: WithFinalCost returned a negative cost; the charge stands", "cost", final)
		})
	} else if final != d.Cost {
		d.Now, _ = l.clock.read()
		l.guard.correct(c, d, int(min(int64(final), maxLimit)))
	}
}
