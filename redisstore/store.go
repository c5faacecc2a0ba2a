// Package redisstore keeps ginlimit's logs in Redis, so that replicas share one
// exact limit.
//
//	store := redisstore.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
//	router.Use(ginlimit.New(ginlimit.WithStore(store), ginlimit.WithName("api")))
//
// A decision is one atomic round trip, and is never sent twice. It goes by
// Redis's clock unless the limiter has WithClock.
package redisstore

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ginlimit/ginlimit"
)

// formatVersion is in every key's name. It covers the name and the value.
const formatVersion = "v1"

// Store is a [ginlimit.Store] on a single server, Sentinel or Cluster. It is safe
// for concurrent use, and has nothing to close.
type Store struct {
	prefix  string
	batcher batcher
}

// Option configures [New].
type Option func(*Store)

// WithPrefix sets what the name of every key begins with. The default is "ginlimit:".
func WithPrefix(prefix string) Option {
	return func(s *Store) { s.prefix = prefix }
}

// WithTimeout bounds the time of each call, whatever the client's settings. The
// default is 100 ms. It panics if timeout is under a millisecond.
func WithTimeout(timeout time.Duration) Option {
	if timeout < time.Millisecond {
		panic(fmt.Errorf("redisstore: WithTimeout: %v is under 1ms", timeout))
	}
	return func(s *Store) { s.batcher.timeout = timeout }
}

// New returns a store on client, which stays the caller's to close. It does not
// contact Redis. It panics if client or an option is nil.
func New(client redis.UniversalClient, opts ...Option) *Store {
	if v := reflect.ValueOf(client); client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		panic("redisstore: New: nil client")
	}
	s := &Store{prefix: "ginlimit:", batcher: batcher{send: newSender(client).send, timeout: 100 * time.Millisecond}}
	for _, opt := range opts {
		if opt == nil {
			panic("redisstore: New: nil option")
		}
		opt(s)
	}
	return s
}

// Decide implements [ginlimit.Store].
func (s *Store) Decide(_ context.Context, req ginlimit.Request) (ginlimit.Decision, error) {
	reply, err := s.batcher.do(s.keyName(&req), encodeDecide(&req))
	if err != nil {
		return ginlimit.Decision{}, err
	}
	return decodeDecision(reply, &req), nil
}

// Correct implements [ginlimit.Store].
func (s *Store) Correct(_ context.Context, req ginlimit.Request, receipt ginlimit.Receipt, final int) error {
	_, err := s.batcher.do(s.keyName(&req), encodeCorrect(&req, receipt, final))
	return err
}

// History implements [ginlimit.Store].
func (s *Store) History(_ context.Context, req ginlimit.Request) ([]int64, error) {
	reply, err := s.batcher.do(s.keyName(&req), encode(opHistory, &req))
	return decodeStamps(reply), err
}

// Reset implements [ginlimit.Store].
func (s *Store) Reset(_ context.Context, req ginlimit.Request) error {
	_, err := s.batcher.do(s.keyName(&req), encode(opReset, &req))
	return err
}

// keyName escapes the limiter's name, so that braces in it choose no Cluster slot.
func (s *Store) keyName(req *ginlimit.Request) string {
	digest := sha256.Sum256([]byte(req.Key))
	text := base64.RawURLEncoding.AppendEncode(make([]byte, 0, 22), digest[:16])
	return s.prefix + formatVersion + ":" + url.QueryEscape(req.Name) + ":" + string(text)
}
