package redisstore

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ginlimit/ginlimit/internal/failover"
	"github.com/ginlimit/ginlimit/internal/quota"
)

const (
	// While eagerFlights batches are under way, callers gather: until one returns,
	// there are fullBatch of them, or maxGather has passed. That many spread the cost
	// of a call thin, and leave Redis one to run while Go hands out the last's replies.
	eagerFlights = 2
	fullBatch    = 16
	maxGather    = 5 * time.Millisecond
	// These bound what is put to Redis at once, however many callers there are. The
	// rest queue here, where their wait is not taken for Redis's silence.
	maxFlights = 8
	maxBatch   = 128
)

// lane sends operations to one server, in batches. Each goes on a goroutine of its
// own, because by default go-redis does not let a context end a read. While Redis
// is frozen, the client's pool bounds how many of those are stuck: waiting for a
// connection does heed the context.
type lane struct {
	router *router
	node   atomic.Pointer[redis.Client] // nil but on Cluster
	health failover.Health

	mu             sync.Mutex
	queued, flying []*batch
	watch          watch
}

// operation is a key with its script and arguments, and later its reply or error.
type operation struct {
	script *script
	key    string
	args   []byte
	tied   bool // to the next, with which it must share a call
	reply  string
	err    error
}

type batch struct {
	// ctx ends when the batch is answered, or given up with err.
	ctx    context.Context
	cancel context.CancelFunc
	err    error

	ops      []operation
	answered bool
	gather   *time.Timer
	late     bool // it has gathered for long enough
	ticks    int  // since it took off
}

func newBatch() *batch {
	b := new(batch)
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// join adds ops to a batch, and returns that and their place in it, unless the server
// is down. An outage begins under the same lock, so nobody joins just after, to wait anew.
func (l *lane) join(owner *quota.Owner, ops []operation) (own *batch, first int, outage error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if outage = l.health.Outage(); outage != nil {
		return nil, 0, outage
	}
	if n := len(l.queued); n == 0 || len(l.queued[n-1].ops) >= maxBatch {
		l.queued = append(l.queued, newBatch())
	}
	own = l.queued[len(l.queued)-1]
	first = len(own.ops)
	own.ops = append(own.ops, ops...)
	l.startWatch(owner)
	ready := l.takeOff()
	if ready != own && first == 0 {
		own.ops = slices.Grow(own.ops, fullBatch)
		l.hurryLater(own)
	}
	l.launch(ready)
	return own, first, nil
}

// await fills in the ops that joined at first, and returns the first one's error.
func (b *batch) await(ops []operation, first int) error {
	if <-b.ctx.Done(); b.err != nil {
		return b.err
	}
	copy(ops, b.ops[first:])
	return ops[0].err
}

// takeOff returns the first queued batch, if it should go now. The lane is locked.
func (l *lane) takeOff() *batch {
	if len(l.queued) == 0 || len(l.flying) >= maxFlights {
		return nil
	}
	b := l.queued[0]
	if len(l.flying) >= eagerFlights && len(b.ops) < fullBatch && !b.late {
		return nil
	}
	if b.gather != nil {
		b.gather.Stop()
	}
	l.queued, l.flying = slices.Delete(l.queued, 0, 1), append(l.flying, b)
	return b
}

func (l *lane) hurryLater(b *batch) {
	b.gather = time.AfterFunc(maxGather, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		b.late = true
		l.launch(l.takeOff())
	})
}

// launch hands a batch that has taken off, if any, to a goroutine. The lane is locked.
func (l *lane) launch(b *batch) {
	if b == nil {
		return
	}
	select {
	case l.watch.idle <- b:
	default:
		go l.fly(b)
	}
}

// fly sends a batch, and then any that has gathered meanwhile. While the watch runs
// it waits for more, since a new goroutine would have to grow its stack anew.
func (l *lane) fly(b *batch) {
	for b != nil {
		answered := l.router.send(b.ctx, l, b.ops)
		l.mu.Lock()
		var next *batch
		if i := slices.Index(l.flying, b); i >= 0 { // or else it was given up
			l.flying, b.answered = slices.Delete(l.flying, i, i+1), answered
			l.watch.unanswered = !answered
			next = l.takeOff()
		}
		if answered {
			l.watch.silence = 0
		}
		idle := l.watch.idle
		l.mu.Unlock()
		b.cancel()
		if b = next; b == nil && idle != nil {
			b = <-idle
		}
	}
}
