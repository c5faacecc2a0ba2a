package clientip

import (
	"net/netip"
	"strings"
)

// Only this much of a list's right end is read, which is 20 hops or more. It
// bounds the work that a client can cause.
const maxListBytes = 1024

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// keyOf returns the key for an address in any spelling, or "" if it is none.
func keyOf(address string, prefixBits int) string {
	if host := plainIPv4(address); host != "" || address == "" {
		return host
	}
	address = bare(address)
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return ""
	} else if key := plainNetwork(address, prefixBits); key != "" {
		return key
	} else if ip.Unmap().Is4() || nat64.Contains(ip) {
		bytes := ip.As16()
		return netip.AddrFrom4([4]byte(bytes[12:])).String()
	}
	return string(netip.PrefixFrom(ip, prefixBits).Masked().AppendTo(make([]byte, 0, 48)))
}

// keyOfValid is keyOf for an answer of Gin's, which has checked the address, and
// lets IPv4 have only one spelling.
func keyOfValid(address string, prefixBits int) string {
	if strings.IndexByte(address, ':') < 0 && address != "<nil>" {
		return address
	} else if key := plainNetwork(address, prefixBits); key != "" {
		return key
	}
	return keyOf(address, prefixBits)
}

// plainNetwork returns the key of a valid IPv6 address that begins with it, or else "".
func plainNetwork(address string, prefixBits int) string {
	for i, start, groups := 0, 0, 0; i < len(address) && prefixBits == 64; i++ {
		if char := address[i]; i == start && (char == '0' || char == ':') || char >= 'A' && char <= 'F' {
			break
		} else if char == ':' {
			if start, groups = i+1, groups+1; groups == 4 {
				return string(append(append(make([]byte, 0, 32), address[:i]...), "::/64"...))
			}
		}
	}
	return ""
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

// bare strips the spaces, brackets, port and zone from an address.
func bare(address string) string {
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

// tidy returns the right end of a list, with bare addresses.
func tidy(list string) string {
	if len(list) > maxListBytes {
		_, list, _ = strings.Cut(list[len(list)-maxListBytes:], ",")
	}
	if strings.IndexByte(list, ':') < 0 && strings.IndexByte(list, '[') < 0 {
		return list
	}
	hops := strings.Split(list, ",")
	for i, hop := range hops {
		if host := bare(hop); host != strings.TrimSpace(hop) {
			hops[i] = host
		}
	}
	return strings.Join(hops, ",")
}

var privateRanges = func() (ranges []netip.Prefix) {
	for text := range strings.FieldsSeq("10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 fc00::/7 fe80::/10 ::1/128") {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
}()

// privateRange returns "" for a public peer, whose header is just a forgery.
func privateRange(peer string) string {
	ip, _ := netip.ParseAddr(peer)
	for _, network := range privateRanges {
		if network.Contains(ip.Unmap()) {
			return network.String()
		}
	}
	return ""
}
