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
	maxListBytes = 1024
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
}

var questions = sync.Pool{New: func() any { return &question{request: http.Request{Header: http.Header{}}} }}

// client returns the address that a trusted proxy forwarded. Anything that is
// no address means that the peer is the client.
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
	client := r.interview(c, &q.request)
	clear(q.request.Header)
	clear(q.lists)
	q.lists = q.lists[:0]
	questions.Put(q)
	return client
}

// interview finds the client by asking c's engine about a marked request.
func (r *proxyResolver) interview(c *gin.Context, marked *http.Request) string {
	peer := address.Bare(c.Request.RemoteAddr)
	marked.RemoteAddr = c.Request.RemoteAddr
	fromPeer := marked
	if _, unix := c.Request.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		fromPeer = marked.WithContext(c.Request.Context()) // Gin trusts a Unix socket, and sees it there
	} else if peer == marked.RemoteAddr || strings.Contains(marked.RemoteAddr, "%") {
		marked.RemoteAddr = net.JoinHostPort(peer, "1") // Gin needs a port and no zone
	}

	answer := ask(c, fromPeer)
	if comma := strings.LastIndexByte(answer, ','); comma >= 0 {
		return answer[comma+1:] // only a TrustedPlatform header comes back whole
	}
	if answer == peer || answer != marker && address.IsIPv6(answer) == address.IsIPv6(peer) {
		return answer
	}

	// Every hop is trusted, or the untrusted one is of the other family.
	if trustsEveryone(c, marked, address.IsIPv6(peer)) {
		if !r.warned.Load() {
			c.Set(ignoredProxyKey{}, r)
		}
		return ""
	}
	if answer != marker {
		return answer
	}
	for _, list := range marked.Header {
		list[0] = list[0][len(marker)+1:]
	}
	return ask(c, fromPeer)
}

// trustsEveryone reports whether the engine takes a stranger's word for the lists.
func trustsEveryone(c *gin.Context, marked *http.Request, ipv6 bool) bool {
	peer := marked.RemoteAddr
	defer func() { marked.RemoteAddr = peer }()
	marked.RemoteAddr = strangerV4
	if ipv6 {
		marked.RemoteAddr = strangerV6
	}
	return ask(c, marked) != address.Bare(marked.RemoteAddr)
}

// ask returns what c's engine makes of request.
func ask(c *gin.Context, request *http.Request) string {
	actual := c.Request
	c.Request = request
	answer := c.ClientIP()
	c.Request = actual
	return answer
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

func (l *Limiter) warnOfIgnoredProxy(c *gin.Context) {
	if resolver, ok := note[*proxyResolver](c, ignoredProxyKey{}); ok && !resolver.warned.Swap(true) {
		l.log().Warn("ginlimit: ignoring a forwarding header, because the engine trusts every proxy. " +
			"An app behind a proxy must call SetTrustedProxies, or all its clients share the proxy's quota")
	}
}
