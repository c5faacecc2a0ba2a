package ginlimit

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/gin-gonic/gin"
)

// noAddressKey is shared by the requests that come from no IP address.
const noAddressKey = "unknown"

// IPOption configures [ByIP].
type IPOption func(*ipConfig)

type ipConfig struct {
	prefixBits int
	from       func(*gin.Context) string
}

// IPv6Prefix sets how many leading bits of an IPv6 address name a client. The
// default is 64, the least that one subscriber gets. It panics unless bits is 1
// to 128.
func IPv6Prefix(bits int) IPOption {
	must(bits >= 1 && bits <= 128, "IPv6Prefix: %d is not between 1 and 128", bits)
	return func(c *ipConfig) { c.prefixBits = bits }
}

// IPFrom takes the address from from, which must return something that clients
// cannot forge. If that is no address, the peer's is used. It panics if from is nil.
func IPFrom(from func(*gin.Context) string) IPOption {
	must(from != nil, "IPFrom: nil function")
	return func(c *ipConfig) { c.from = from }
}

// ByIP uses the client's address, in the form "203.0.113.7" or "2001:db8::/64".
// Spelling, ports and zones never matter, and an IPv4-mapped or NAT64 address is
// its IPv4 address. Requests with no address share the key "unknown".
//
// It believes forwarding headers only as far as the engine has been told to, by
// SetTrustedProxies or TrustedPlatform. On an engine that trusts every proxy, as
// Gin's does by default, anyone could forge them, so it uses the peer's address.
func ByIP(opts ...IPOption) KeyFunc {
	config := ipConfig{prefixBits: 64}
	for _, opt := range opts {
		must(opt != nil, "ByIP: nil option")
		opt(&config)
	}
	proxies := new(proxyResolver)
	return func(c *gin.Context) (string, error) {
		var client string
		if config.from != nil {
			client = config.from(c)
		} else if len(c.Request.Header) > 0 {
			client = proxies.client(c)
		}
		if key := config.key(client); key != "" {
			return key, nil
		}
		return cmp.Or(config.key(c.Request.RemoteAddr), noAddressKey), nil
	}
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// key returns the key for an address in any spelling, or "" if it is none.
func (c *ipConfig) key(address string) string {
	if host := plainIPv4(address); host != "" || address == "" {
		return host
	}
	host := bareHost(address)
	ip, err := netip.ParseAddr(host)
	switch {
	case err != nil:
		return ""
	case ip.Is4():
		return host // netip accepts only one spelling
	case ip.Is4In6() || nat64.Contains(ip):
		bytes := ip.As16()
		return netip.AddrFrom4([4]byte(bytes[12:])).String()
	}
	return string(netip.PrefixFrom(ip, c.prefixBits).Masked().AppendTo(make([]byte, 0, 48)))
}

// plainIPv4 returns the host of "a.b.c.d" or "a.b.c.d:port", or else "". It is a
// short cut for nearly all requests, at a third of netip's cost.
func plainIPv4(address string) string {
	dots, octet, end := 0, -1, 0
	for ; end < len(address) && address[end] != ':'; end++ {
		switch digit := address[end] - '0'; {
		case digit <= 9 && octet != 0: // no leading zero
			if octet = max(octet, 0)*10 + int(digit); octet > 255 {
				return ""
			}
		case address[end] == '.' && octet >= 0:
			dots, octet = dots+1, -1
		default:
			return ""
		}
	}
	if dots != 3 || octet < 0 {
		return ""
	}
	return address[:end]
}

// bareHost strips the spaces, brackets, port and zone from an address.
func bareHost(address string) string {
	address = strings.TrimSpace(address)
	colon := strings.IndexByte(address, ':')
	if colon < 0 {
		return address
	}
	if address[0] == '[' {
		address, _, _ = strings.Cut(address[1:], "]")
	} else if colon == strings.LastIndexByte(address, ':') {
		return address[:colon]
	}
	address, _, _ = strings.Cut(address, "%")
	return address
}
