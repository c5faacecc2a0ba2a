package failover

import (
	"errors"
	"slices"
	"time"

	"github.com/ginlimit/ginlimit/internal/clock"
	"github.com/ginlimit/ginlimit/internal/memory"
	"github.com/ginlimit/ginlimit/internal/quota"
)

// The functions here are called with the key locked, and unlock it while they wait.

const (
	// maxBatch bounds the entries, and the refunds, that the store gets at once.
	maxBatch = 1024
	// maxCatchUp bounds the batches that a call waits for.
	maxCatchUp = 4
)

var errCatchingUp = errors.New("ginlimit: the store has yet to hear of the key's earlier charges")

// sending is a batch or a reset that is under way. A key has one batch at a time.
type sending struct {
	done chan struct{}
	err  error
}

// catchUp sends what must reach the store ahead of a call.
func (g *Guard) catchUp(k *key, now int64) error {
	for batches := 0; k.backlog != nil && k.backlog.overdue; batches++ {
		if batches == maxCatchUp {
			return errCatchingUp
		}
		k.backlog.now = max(k.backlog.now, now)
		if err := g.send(k, k.backlog); err != nil {
			return err
		}
	}
	return nil
}

func (s *sending) await(k *key) error {
	k.unlock()
	defer k.lock()
	<-s.done
	return s.err
}

// send gives the store one batch, or else waits for the one that is under way.
func (g *Guard) send(k *key, b *backlog) error {
	if b.sending != nil {
		return b.sending.await(k)
	}
	if !b.owner.Injected {
		b.now = clock.Real()
	}
	if b.dropExpired(); b.empty() {
		b.overdue = false
		return nil
	}
	if err := g.replayer.Outage(b.address); err != nil {
		g.fallBehind(b)
		return err
	}

	entries, refunds := b.entries[:min(len(b.entries), maxBatch)], b.refunds[:min(len(b.refunds), maxBatch)]
	b.entries, b.refunds = b.entries[len(entries):], b.refunds[len(refunds):]
	tookAll := b.empty()
	batch := &Batch{Owner: b.owner, Address: b.address, Now: b.now, Refunds: refunds}
	for _, late := range entries {
		batch.Entries = append(batch.Entries, *late)
	}
	g.spareTwins(k, b, refunds)

	s := &sending{done: make(chan struct{})}
	b.sending = s
	k.unlock()
	amended, err := g.replayer.Amend(batch)
	k.lock()
	b.sending, s.err = nil, err
	close(s.done)

	if errors.Is(err, ErrGone) {
		b.entries, b.refunds, b.overdue = nil, nil, false
		return err
	} else if err != nil {
		for i := range refunds {
			refunds[i].resent = true
		}
		entries = slices.DeleteFunc(entries, func(late *quota.Late) bool { return late.Cost == 0 })
		b.entries, b.refunds = slices.Concat(entries, b.entries), slices.Concat(refunds, b.refunds)
		g.fallBehind(b)
		return err
	}
	g.landed(k, b, entries, batch, amended)
	// Refunds that came meanwhile hold up no decision, or a busy key would never catch up.
	if b.overdue && tookAll && len(b.entries) == 0 {
		b.overdue = false
		if !b.empty() {
			g.gather(k, b, 0)
		}
	}
	return nil
}

func (g *Guard) landed(k *key, b *backlog, entries []*quota.Late, sent *Batch, amended Amended) {
	for i, late := range entries {
		late.Receipt = &amended.Receipts[i]
		if cost := sent.Entries[i].Cost; late.Cost != cost { // lowered on its way
			standby := quota.Receipt{Stamp: g.mirror.Elapsed(late.At)}
			b.add(Refund{
				Receipt: *late.Receipt, From: cost, To: late.Cost, Keep: late.Keep,
				standby: standby, expires: late.At + int64(late.Keep),
			})
		}
	}
	clear(entries)
	if b.empty() {
		b.entries, b.refunds = nil, nil
	}
	if len(sent.Refunds) > 0 {
		b.landed = sent.Refunds[len(sent.Refunds)-1].number
		k.relieve()
	}
	if b.gatherUntil = 0; amended.Rewritten >= busyFrom && len(entries) == 0 && !b.owner.Injected {
		b.gatherUntil = clock.Real() + int64(min(time.Duration(amended.Rewritten)*gatherPerEntry, maxGather))
	}
}

// spareTwins keeps a refund that may have landed already from taking another
// entry like its own. Only an injected clock gives two entries one stamp.
func (g *Guard) spareTwins(k *key, b *backlog, refunds []Refund) {
	if !b.owner.Injected {
		return
	}
	var own memory.Key
	g.mirror.LockID(&own, k.id, b.now)
	defer own.Unlock()
	for i := range refunds {
		if r := &refunds[i]; r.resent {
			r.Spare = own.Log.Alike(r.standby.Stamp, int64(r.From))
		}
	}
}
