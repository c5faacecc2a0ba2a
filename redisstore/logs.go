package redisstore

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ginlimit/ginlimit/internal/failover"
	"github.com/ginlimit/ginlimit/internal/quota"
)

// formatVersion is in every key's name. It covers the name and the value.
const formatVersion = "v1"

// logs is the [failover.Replayer] behind a Store: it turns calls into operations.
type logs struct {
	prefix  string
	timeout time.Duration
	router  *router
}

// Address escapes the limiter's name, so that braces in it choose no Cluster slot.
func (l *logs) Address(req *quota.Request) string {
	digest := sha256.Sum256([]byte(req.Key))
	text := base64.RawURLEncoding.AppendEncode(make([]byte, 0, 22), digest[:16])
	return l.prefix + formatVersion + ":" + url.QueryEscape(req.Owner.Name) + ":" + string(text)
}

func (l *logs) Atomic() bool { return l.router.sender.layout.Load() != sharded }

func (l *logs) Outage(address string) error { return l.router.laneOf(address).health.Outage() }

func (l *logs) Decide(_ context.Context, calls []*quota.Call) error {
	ops := make([]operation, 0, 4)
	for i, call := range calls {
		tied := i < len(calls)-1
		ops = append(ops, operation{script: decideScript, key: l.Address(&call.Request), args: encodeDecide(&call.Request, tied), tied: tied})
	}
	err := l.run(calls[0].Owner, ops)
	for i := 0; err == nil && i < len(calls); i++ {
		decodeDecision(numbers(ops[i].reply), calls[i])
	}
	return err
}

func (l *logs) Amend(batch *failover.Batch) (failover.Amended, error) {
	reply, err := l.upkeep(batch.Owner, batch.Address, encodeAmend(batch))
	if errors.Is(err, redis.ErrClosed) {
		return failover.Amended{}, fmt.Errorf("%w: %w", failover.ErrGone, err)
	} else if err != nil {
		return failover.Amended{}, err
	}
	return decodeAmended(numbers(reply)), nil
}

func (l *logs) History(_ context.Context, req *quota.Request) ([]int64, error) {
	reply, err := l.upkeep(req.Owner, l.Address(req), encodeUpkeep(opHistory, req.Owner, req.Now, microsUp(quota.Longest(req.Rates))))
	return decodeStamps(reply), err
}

func (l *logs) Reset(_ context.Context, req *quota.Request) error {
	_, err := l.upkeep(req.Owner, l.Address(req), encodeUpkeep(opReset, req.Owner, 0, 0))
	return err
}

func (l *logs) upkeep(owner *quota.Owner, address string, args []byte) (reply string, err error) {
	ops := []operation{{script: upkeepScript, key: address, args: args}}
	err = l.run(owner, ops)
	return ops[0].reply, err
}

// run fills in the replies of one operation, or of one tied group.
func (l *logs) run(owner *quota.Owner, ops []operation) error {
	lane := l.router.laneOf(ops[0].key)
	batch, first, outage := lane.join(owner, ops)
	if outage != nil {
		return outage
	}
	err := batch.await(ops, first)
	if errors.Is(err, failover.ErrSharded) {
		return err
	} else if err != nil {
		err = fmt.Errorf("redisstore: %w", err)
	}
	lane.health.Report(owner, err)
	return err
}
