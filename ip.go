package ginlimit

import (
	"cmp"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/ginlimit/ginlimit/internal/address"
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
// cannot forge. Of a list, the last item is used, and if that is no address, the
// peer's. It panics if from is nil.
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
		} else if len(c.Request.Header) != 0 {
			client = proxies.client(c)
		}
		client = client[strings.LastIndexByte(client, ',')+1:] // clients write the left of a list
		if key := address.Key(client, config.prefixBits); key != "" {
			return key, nil
		}
		return cmp.Or(address.Key(c.Request.RemoteAddr, config.prefixBits), noAddressKey), nil
	}
}
