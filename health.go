package ginlimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"
)

// Probes run on real time whatever the limiter's clock, since they wait for a
// real server.
const (
	probeInterval = 250 * time.Millisecond
	// After this many probes with no request, probing stops, so that a limiter
	// nobody uses leaves nothing running. The next request tries the store.
	maxIdleProbes = 40
)

// health keeps requests from waiting on a store that has failed.
//
// A timeout starts an outage at once. A quick error costs nobody any time and
// may concern one key alone, so it only starts a probe, whose failure is the
// outage. Probes run in the background, one at a time, until one succeeds.
type health struct {
	*config
	outage     atomic.Pointer[error] // what requests get in place of the store
	idleProbes atomic.Int32

	mu      sync.Mutex
	down    atomic.Bool // what was last logged; written under mu
	probing bool
	// suspect is the last request that failed. If it timed out, a probe asks
	// for its key too: in a cluster, only that key's node may be the one gone.
	suspect  Request
	timedOut bool
}

// call runs one call to the store, unless there is an outage.
func (h *health) call(ctx context.Context, req *Request, call func(context.Context) error) error {
	if outage := h.outage.Load(); outage != nil {
		h.idleProbes.Store(0)
		return *outage
	}
	err := h.earlierTimeout(ctx)
	if err == nil {
		err = call(context.WithoutCancel(ctx))
		if c, ok := ctx.(*gin.Context); ok && errors.Is(err, context.DeadlineExceeded) {
			c.Set(timeoutKey{}, timeout{h, err, time.Now()})
		}
	}
	failed := err != nil && !errors.Is(err, ErrStoreFull)
	if failed || h.down.Load() {
		h.investigate(req, err)
	}
	return err
}

// timeout is left on a request that has waited for a store in vain. Stacked
// limiters nearly always share a server, so the others take it as their own, and
// the request waits only once. If their store is well, their probe finds it so.
type timeout struct {
	seenBy *health
	err    error
	at     time.Time
}

type timeoutKey struct{}

func (h *health) earlierTimeout(ctx context.Context) error {
	if c, ok := ctx.(*gin.Context); ok {
		value, _ := c.Get(timeoutKey{})
		if earlier, ok := value.(timeout); ok && earlier.seenBy != h && time.Since(earlier.at) < probeInterval {
			return earlier.err
		}
	}
	return nil
}

func (h *health) investigate(req *Request, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	timedOut := errors.Is(err, context.DeadlineExceeded)
	if timedOut {
		h.fail(err)
	}
	if timedOut || !h.probing {
		h.suspect = Request{Name: req.Name, Key: strings.Clone(req.Key), Now: req.Now, Injected: req.Injected}
		h.timedOut = timedOut
	}
	if !h.probing {
		h.probing = true
		h.idleProbes.Store(0)
		go h.probe()
	}
}

// probe tries the store, and ends the outage or schedules the next try.
func (h *health) probe() {
	h.mu.Lock()
	req, timedOut := h.suspect, h.timedOut
	h.mu.Unlock()
	err := h.try(req, timedOut)

	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.fail(err)
		if h.idleProbes.Add(1) < maxIdleProbes {
			time.AfterFunc(probeInterval, h.probe)
			return
		}
	} else if h.down.Swap(false) {
		h.log().Info("ginlimit: the store is back")
	}
	h.probing, h.suspect = false, Request{}
	h.outage.Store(nil)
}

// try makes a real charge, since a store that is out of memory or read-only
// still answers peeks. It uses the empty key, which no client can have.
func (h *health) try(req Request, timedOut bool) error {
	ctx := context.Background()
	req.Rates, req.Cost = []Rate{{Limit: math.MaxInt32, Window: minWindow}}, 1
	if timedOut {
		req.Mode = ModePeek
		if _, err := h.store.Decide(ctx, req); errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	req.Key, req.Mode = "", ModeCharge
	if _, err := h.store.Decide(ctx, req); !errors.Is(err, ErrStoreFull) {
		return err
	}
	return nil
}

// fail starts or prolongs an outage. The caller holds mu.
func (h *health) fail(err error) {
	outage := fmt.Errorf("ginlimit: the store is down: %w", err)
	h.outage.Store(&outage)
	if !h.down.Swap(true) {
		h.log().Error("ginlimit: the store is down; the failure mode decides until it is back", "error", err)
	}
}
