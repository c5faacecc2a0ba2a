package redisstore

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/ginlimit/ginlimit/internal/quota"
)

const (
	// The timeout is counted in ticks, each of which must get its turn on a CPU as a
	// reply must. So time in which the process was starved or stopped is one tick.
	maxTick  = 25 * time.Millisecond
	minTicks = 10
	// After this many silent ticks, a Cluster's other nodes are checked.
	suspectTicks = 4
)

// watch times a lane's silence. It runs only while an answer is awaited.
type watch struct {
	idle    chan *batch  // where goroutines wait for work; nil unless the watch runs
	owner   *quota.Owner // the latest caller, whose logger hears of an outage
	silence int          // in ticks
	// unanswered says that the last batch failed with no word from Redis.
	unanswered bool
}

func (r *router) tick() time.Duration { return min(r.timeout/minTicks, maxTick) }

// startWatch needs the lane locked.
func (l *lane) startWatch(owner *quota.Owner) {
	w := &l.watch
	if w.owner = owner; w.idle == nil {
		w.idle, w.silence = make(chan *batch), 0
		time.AfterFunc(l.router.tick(), l.tick)
	}
}

func (l *lane) tick() {
	runtime.Gosched() // a timer's goroutine would otherwise jump the queue
	l.mu.Lock()
	defer l.mu.Unlock()
	w, ticks := &l.watch, int(quota.CeilDiv(l.router.timeout, l.router.tick()))
	if w.silence++; w.silence == suspectTicks {
		go l.router.checkOthers(w.owner)
	}
	// A batch can also hang alone, on a connection that has died.
	down := w.silence > ticks
	var overdue []*batch
	l.flying = slices.DeleteFunc(l.flying, func(b *batch) bool {
		if b.ticks++; b.ticks > ticks || down {
			overdue = append(overdue, b)
		}
		return b.ticks > ticks || down
	})
	if down || overdue != nil {
		l.giveUp(overdue, down)
	}

	if w.unanswered && len(l.flying) == 0 && !l.health.Down() {
		l.ping()
	}
	if len(l.flying) > 0 {
		time.AfterFunc(l.router.tick(), l.tick)
	} else {
		close(w.idle)
		w.idle = nil
	}
}

// giveUp fails batches that are no longer in flight, and if the server is down,
// the queued ones too.
func (l *lane) giveUp(batches []*batch, down bool) {
	err := fmt.Errorf("no answer from Redis in %v: %w", l.router.timeout, context.DeadlineExceeded)
	if down {
		batches, l.queued = append(batches, l.queued...), nil
		l.health.Trip(l.watch.owner, err, l.probe)
	} else { // a ping keeps the silence timed, or the next call would start it anew
		l.watch.unanswered = true
	}
	for _, b := range batches {
		b.err = err
		b.cancel()
	}
	for ready := l.takeOff(); ready != nil; ready = l.takeOff() {
		l.launch(ready)
	}
}

// ping sends an empty batch. The lane is locked.
func (l *lane) ping() *batch {
	b := newBatch()
	l.flying = append(l.flying, b)
	l.launch(b)
	return b
}

// check starts timing a server that no call is waiting for.
func (l *lane) check(owner *quota.Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.flying) == 0 && !l.health.Down() {
		l.startWatch(owner)
		l.ping()
	}
}

// probe is how an outage ends. Every idle connection may have died in silence, so it
// pings on one more than there are.
func (l *lane) probe() (silent bool, err error) {
	pool := l.router.sender.client
	if node := l.node.Load(); node != nil {
		pool = node
	}
	pings := make([]*batch, 1+pool.PoolStats().IdleConns)
	l.mu.Lock()
	l.startWatch(l.watch.owner)
	for i := range pings {
		pings[i] = l.ping()
	}
	l.mu.Unlock()
	silent, err = true, context.DeadlineExceeded
	for _, b := range pings {
		if <-b.ctx.Done(); b.answered {
			silent, err = false, nil
		}
	}
	return silent, err
}
