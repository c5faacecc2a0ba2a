package redisstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxBatch is enough to spread the cost of a call thin, and small enough that
	// Redis has the next batch to run while Go hands out the replies to the last.
	maxBatch = 16
	// maxFlights is how many batches are under way before callers start to gather.
	maxFlights = 2
)

// batcher sends an operation at once if it can. Those that arrive while
// maxFlights are under way go together: as soon as one returns, they fill a batch
// or a tenth of their time is gone. So nothing queues but the one open batch.
//
// Batches are sent by goroutines of their own, because by default go-redis does
// not let a context end a read. While Redis is frozen, the client's pool bounds
// how many of those are stuck: waiting for a connection does heed the context.
type batcher struct {
	send    func(context.Context, []operation)
	timeout time.Duration

	mu      sync.Mutex
	open    *batch
	flights int
}

// operation is a key with its arguments, and later its reply or error.
type operation struct {
	key   string
	args  []byte
	reply string
	err   error
}

type batch struct {
	// ctx ends when the batch is answered or its first caller's time is up.
	ctx      context.Context
	cancel   context.CancelFunc
	ops      []operation
	answered atomic.Bool
	flying   bool // counted in flights; guarded by the batcher's lock
}

// do runs one operation within the timeout.
func (b *batcher) do(key string, args []byte) (string, error) {
	b.mu.Lock()
	if b.open == nil {
		b.open = new(batch)
		b.open.ctx, b.open.cancel = context.WithTimeout(context.Background(), b.timeout)
	}
	own, index := b.open, len(b.open.ops)
	own.ops = append(own.ops, operation{key: key, args: args})
	ready := b.takeOff(len(own.ops) == maxBatch)
	if ready == nil && index == 0 {
		defer time.AfterFunc(b.timeout/10, func() { b.hurry(own) }).Stop()
	}
	b.mu.Unlock()
	if ready != nil {
		go b.fly(ready)
	}

	<-own.ctx.Done()
	if !own.answered.Load() {
		// A connection that hangs must not hold up the batches behind it.
		if next := b.land(own); next != nil {
			go b.fly(next)
		}
		return "", fmt.Errorf("redisstore: no answer in %v: %w", b.timeout, context.DeadlineExceeded)
	}
	if err := own.ops[index].err; err != nil {
		return "", fmt.Errorf("redisstore: %w", err)
	}
	return own.ops[index].reply, nil
}

// fly sends a batch, and then any that has gathered meanwhile.
func (b *batcher) fly(current *batch) {
	for current != nil {
		b.send(current.ctx, current.ops)
		next := b.land(current)
		current.answered.Store(true)
		current.cancel()
		current = next
	}
}

// land stops waiting for a batch, and returns the one to send in its place.
func (b *batcher) land(done *batch) *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == done { // this process stalled for the whole timeout
		b.open = nil
	}
	if done.flying {
		done.flying = false
		b.flights--
	}
	return b.takeOff(false)
}

// hurry sends a batch that is still open.
func (b *batcher) hurry(late *batch) {
	b.mu.Lock()
	ready := b.takeOff(b.open == late)
	b.mu.Unlock()
	b.fly(ready)
}

// takeOff closes the open batch and returns it, if it should go now. The caller
// holds the lock.
func (b *batcher) takeOff(force bool) *batch {
	ready := b.open
	if ready == nil || (b.flights >= maxFlights && !force) {
		return nil
	}
	b.open, ready.flying = nil, true
	b.flights++
	return ready
}
