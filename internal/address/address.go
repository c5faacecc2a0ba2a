// Package address reads IP addresses as peers and proxies spell them.
package address

import (
	"net/netip"
	"strings"
)

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Key returns the key for an address in any spelling, or "" if it is none.
func Key(address string, prefixBits int) string {
	if host := plainIPv4(address); host != "" || address == "" {
		return host
	}
	ip, err := netip.ParseAddr(Bare(address))
	if err != nil {
		return ""
	}
	if ip.Unmap().Is4() || nat64.Contains(ip) {
		bytes := ip.As16()
		return netip.AddrFrom4([4]byte(bytes[12:])).String()
	}
	return string(netip.PrefixFrom(ip, prefixBits).Masked().AppendTo(make([]byte, 0, 48)))
}

// plainIPv4 returns the host of "a.b.c.d" or "a.b.c.d:port", or else "". It is a
// short cut for most requests, which needs neither netip nor a new string.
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

// Bare strips the spaces, brackets, port and zone from an address.
func Bare(address string) string {
	address = strings.TrimSpace(address)
	host, rest, _ := strings.Cut(address, ":")
	if inner, bracketed := strings.CutPrefix(address, "["); bracketed {
		address, _, _ = strings.Cut(inner, "]")
	} else if !strings.Contains(rest, ":") {
		return host
	}
	address, _, _ = strings.Cut(address, "%")

	// Some proxies put a port after an IPv6 address with no brackets. It shows
	// where it is too long for a group, is one group too many, or follows a dot.
	last := strings.LastIndexByte(address, ':')
	host, port := address[:max(last, 0)], address[last+1:]
	if len(port) == 5 || strings.Count(host, ":") >= 7 || strings.Contains(host, ".") {
		if _, err := netip.ParseAddr(address); err != nil {
			return host
		}
	}
	return address
}

// IsIPv6 reports the family of a bare address as Gin sees it, to which an
// IPv4-mapped address is IPv4. Only those that begin with zeros can be one.
func IsIPv6(host string) bool {
	if strings.HasPrefix(host, ":") || strings.HasPrefix(host, "0") {
		ip, _ := netip.ParseAddr(host)
		return ip.Unmap().Is6()
	}
	return strings.Contains(host, ":")
}

// MayEndList reports whether a header value's last item may be an address. It is
// cheap, and errs only towards true.
func MayEndList(value string) bool {
	dots, colons := 0, 0
	for i := len(value) - 1; i >= 0 && value[i] != ',' && colons < 2; i-- {
		switch b := value[i]; {
		case b == '.':
			dots++
		case b == ':':
			colons++
		case !addressBytes[b]: // only a zone holds other bytes
			return strings.Contains(value, "%") && strings.Contains(value, ":")
		}
	}
	return dots == 3 || colons == 2
}

var addressBytes = func() (set [256]bool) {
	for _, b := range []byte("0123456789abcdefABCDEF[] \t") {
		set[b] = true
	}
	return set
}()
