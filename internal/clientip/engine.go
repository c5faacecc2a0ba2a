package clientip

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

const forgedClient = "198.51.100.1"

// engineField is the index of a gin.Context's engine, which Gin does not export.
var engineField, errNoField = func() (int, error) {
	made := &gin.Engine{TrustedPlatform: "A", RemoteIPHeaders: []string{"B"}, ForwardedByClientIP: true} // the fields that are read
	c := reflect.ValueOf(gin.CreateTestContextOnly(nil, made)).Elem()
	for i := range c.NumField() {
		if c.Field(i).Equal(reflect.ValueOf(made)) {
			return i, nil
		}
	}
	return 0, errors.New("this version of Gin hides a request's engine: upgrade ginlimit, or use IPFrom or IPFromHeader")
}()

// Fits returns an error unless this version of Gin shows a request's engine.
func Fits() error { return errNoField }

// engine is what is known of a gin.Engine while its header names stay the same.
type engine struct {
	address uintptr
	// These are the engine's exported fields, live. They also keep its address in use.
	platform, forwardedBy, headers reflect.Value
	// These are the header names as given, and then as map keys.
	platformName, platformKey string
	names, keys               []string

	// strangers are requests with forged headers, from an IPv4 and an IPv6 peer that
	// nobody would name as a proxy. narrow says that the engine believed neither.
	forged    http.Header
	strangers [2]*gin.Context
	narrow    atomic.Bool
}

// engines has a place for each engine by its address, and so keeps few alive.
type engines [61]atomic.Pointer[engine]

func (s *engines) of(c *gin.Context) *engine {
	pointer := reflect.ValueOf(c).Elem().Field(engineField)
	address := pointer.Pointer()
	place := &s[address%uintptr(len(s))]
	if e := place.Load(); e != nil && e.address == address && e.current() {
		return e
	} else if address == 0 {
		return new(engine)
	}
	fields := pointer.Elem()
	e := &engine{
		address: address, forged: http.Header{}, platform: fields.FieldByName("TrustedPlatform"),
		forwardedBy: fields.FieldByName("ForwardedByClientIP"), headers: fields.FieldByName("RemoteIPHeaders"),
	}
	e.platformName, e.platformKey = e.platform.String(), http.CanonicalHeaderKey(e.platform.String())
	for i := range e.headers.Len() {
		name := e.headers.Index(i).String()
		e.names, e.keys = append(e.names, name), append(e.keys, http.CanonicalHeaderKey(name))
		e.forged.Set(name, forgedClient)
	}
	delete(e.forged, e.platformKey)
	for i, peer := range [2]string{"233.252.0.1:1", "[3fff:fff::1]:1"} {
		e.strangers[i] = c.Copy()
		e.strangers[i].Request, e.strangers[i].Keys, e.strangers[i].Params = &http.Request{RemoteAddr: peer, Header: e.forged}, nil, nil
	}
	place.Store(e)
	return e
}

func (e *engine) current() bool {
	same := e.platform.String() == e.platformName && e.headers.Len() == len(e.names)
	for i := 0; same && i < len(e.names); i++ {
		same = e.headers.Index(i).String() == e.names[i]
	}
	return same
}

// trustsEveryone reports whether the engine takes the word of any peer of this
// one's family. Only a no is remembered, so narrowing an engine shows at once.
func (e *engine) trustsEveryone(remoteAddr string) bool {
	if e.narrow.Load() {
		return false
	}
	own, other := e.strangers[0], e.strangers[1]
	if ip, _ := netip.ParseAddr(bare(remoteAddr)); ip.Unmap().Is6() {
		own, other = other, own
	}
	if own.ClientIP() == forgedClient {
		return true
	}
	e.narrow.Store(other.ClientIP() != forgedClient)
	return false
}

// canRead reports whether Gin can be left to read the lists. At a port, a bracket
// or a zone it would drop one and believe the next.
func (e *engine) canRead(header http.Header) bool {
	return !slices.ContainsFunc(e.keys, func(key string) bool {
		list := strings.Join(header[key], ",")
		return tidy(list) != list
	})
}

// ask returns Gin's answer to a request like actual, with a peer and headers that
// it can read. It leaves the live context alone: others may be using it.
func (e *engine) ask(actual *http.Request, peer string, header http.Header) string {
	c := e.strangers[0].Copy()
	// Gin finds a Unix socket in the context, and trusts it.
	c.Request = (&http.Request{RemoteAddr: net.JoinHostPort(peer, "1"), Header: http.Header{}}).WithContext(actual.Context())
	for _, key := range e.keys {
		c.Request.Header[key] = []string{tidy(strings.Join(header[key], ","))}
	}
	return c.ClientIP()
}
