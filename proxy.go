package ginlimit

import (
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gin-gonic/gin"

	"github.com/ginlimit/ginlimit/internal/address"
)

// Gin does not say which proxies an engine trusts, or which headers it reads.
// So it is asked for the ClientIP of a copy of the request, in which each list
// of addresses is cleaned of the ports and brackets that Gin chokes on, and has
// a marker at its far left. Gin walks a list from the right for as long as it
// trusts the hops. If it stops short of the marker, it does not trust everyone.
const (
	marker = "::"
	// Only this much of a list's right end is read, which is 20 hops or more. It
	// bounds the work that a client can cause.
	maxListBytes   = 1024
	maxPooledLists = 8
	// No one names these as proxies, except by trusting their whole family.
	strangerV4 = "233.252.0.1:1"
	strangerV6 = "[3fff:fff::1]:1"
)

// proxyResolver finds the client behind the proxies that an engine trusts.
type proxyResolver struct {
	warned atomic.Bool
}

// question is a made-up request for ClientIP.
type question struct {
	request http.Request
	lists   []string // backs the header's values
	// asker is a copy of origin, so that no live context has its request swapped.
	// A context never changes engine, so the copy serves whenever origin comes
	// round again. origin is only ever compared.
	asker, origin *gin.Context
}

var questions = sync.Pool{New: func() any { return &question{request: http.Request{Header: http.Header{}}} }}

// client returns the address that a trusted proxy forwarded, or a list that ends
// in it. Anything else means that the peer is the client.
func (r *proxyResolver) client(c *gin.Context) string {
	var q *question
	for name, values := range c.Request.Header {
		if len(values) == 0 || !address.MayEndList(values[len(values)-1]) {
			continue
		}
		if q == nil {
			q = questions.Get().(*question)
		}
		q.lists = append(q.lists, markedList(values))
		q.request.Header[name] = q.lists[len(q.lists)-1:]
	}
	if q == nil {
		return ""
	}
	defer q.release()
	if q.origin != c {
		q.origin, q.asker = c, c.Copy()
		q.asker.Keys, q.asker.Params = nil, nil
	}
	client, ignored := q.resolve(c.Request)
	if ignored && !r.warned.Load() {
		anyIgnoredProxy.Store(true)
		c.Set(ignoredProxyKey{}, r)
	}
	return client
}

// resolve finds the client, or reports that the engine trusts everyone.
func (q *question) resolve(actual *http.Request) (client string, ignored bool) {
	peer, fromPeer := address.Bare(actual.RemoteAddr), &q.request
	fromPeer.RemoteAddr = actual.RemoteAddr
	if _, unix := actual.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		fromPeer = fromPeer.WithContext(actual.Context()) // Gin trusts a Unix socket, and sees it there
	} else if peer == actual.RemoteAddr || strings.Contains(actual.RemoteAddr, "%") {
		fromPeer.RemoteAddr = net.JoinHostPort(peer, "1") // Gin needs a port and no zone
	}

	answer := q.ask(fromPeer)
	fromPlatform := strings.Contains(answer, ",") // only a TrustedPlatform header comes back whole
	untrustedHop := answer != marker && address.IsIPv6(answer) == address.IsIPv6(peer)
	switch {
	case fromPlatform || untrustedHop || answer == peer:
		return answer, false
	case q.trustsEveryone(address.IsIPv6(peer)):
		return "", true
	case answer != marker: // an untrusted hop of the other family
		return answer, false
	}
	// The client is itself inside the trusted range.
	for _, list := range q.request.Header {
		list[0] = list[0][len(marker)+1:]
	}
	return q.ask(fromPeer), false
}

// trustsEveryone reports whether the engine takes a stranger's word for the lists.
func (q *question) trustsEveryone(ipv6 bool) bool {
	defer func(peer string) { q.request.RemoteAddr = peer }(q.request.RemoteAddr)
	q.request.RemoteAddr = strangerV4
	if ipv6 {
		q.request.RemoteAddr = strangerV6
	}
	return q.ask(&q.request) != address.Bare(q.request.RemoteAddr)
}

func (q *question) ask(request *http.Request) string {
	q.asker.Request = request
	return q.asker.ClientIP()
}

func (q *question) release() {
	if len(q.lists) <= maxPooledLists { // a map never shrinks
		clear(q.request.Header)
		clear(q.lists)
		q.lists = q.lists[:0]
		questions.Put(q)
	}
}

// markedList returns the marker and then the last hops in values, bare.
func markedList(values []string) string {
	list := strings.Join(values, ",")
	if len(list) > maxListBytes {
		_, list, _ = strings.Cut(list[len(list)-maxListBytes:], ",")
	}
	if strings.IndexByte(list, ':') < 0 {
		return marker + "," + list
	}
	marked := append(make([]byte, 0, 128), marker...)
	for hop := range strings.SplitSeq(list, ",") {
		marked = append(append(marked, ','), address.Bare(hop)...)
	}
	return string(marked)
}

// ignoredProxyKey carries a warning from ByIP, which has no logger, to the limiter.
type ignoredProxyKey struct{}

// anyIgnoredProxy saves the look-up in a process that has never had that warning.
var anyIgnoredProxy atomic.Bool

func (l *Limiter) warnOfIgnoredProxy(c *gin.Context) {
	if !anyIgnoredProxy.Load() {
		return
	}
	value, _ := c.Get(ignoredProxyKey{})
	if resolver, ok := value.(*proxyResolver); ok && !resolver.warned.Swap(true) {
		l.log().Warn("ginlimit: ignoring a forwarding header, because the engine trusts every proxy. " +
			"An app behind a proxy must call SetTrustedProxies, or all its clients share the proxy's quota")
	}
}
