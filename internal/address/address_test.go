package address_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginlimit/ginlimit/internal/address"
)

func TestKey(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "1.2.3": "", "1.2.3.": "", ".1.2.3": "", "1..2.3": "", "1.2.3.4.5": "", "1.2.3.256": "", "1.2.3.04": "", "1.2.3.a": "",
		"0.9.255.0": "0.9.255.0", "1.2.3.4:80": "1.2.3.4", " 1.2.3.4 ": "1.2.3.4", "::ffff:1.2.3.4": "1.2.3.4", "64:ff9b::102:304": "1.2.3.4",
		"[2001:db8:1:2::3%eth0]:80": "2001:db8:1::/48",
	} {
		assert.Equal(t, want, address.Key(text, 48), text)
	}
}

func TestAPlainIPv4KeyNeedsNoNewString(t *testing.T) {
	for _, text := range []string{"0.9.255.0", "10.200.30.4:80"} {
		assert.Zero(t, testing.AllocsPerRun(10, func() { address.Key(text, 64) }), text)
	}
}

func TestBare(t *testing.T) {
	for text, want := range map[string]string{
		" 1.2.3.4": "1.2.3.4", "1.2.3.4:80": "1.2.3.4", "::1": "::1", "[::1]": "::1", "[fe80::1%a]:80": "fe80::1", "fe80::1%a": "fe80::1",
		"1:2:3:4:5:6:7:8:80": "1:2:3:4:5:6:7:8", "::1:46532": "::1", "::ffff:1.2.3.4:80": "::ffff:1.2.3.4", "::2:3:4:5:6:7:8": "::2:3:4:5:6:7:8",
	} {
		assert.Equal(t, want, address.Bare(text), text)
	}
}

func TestIsIPv6(t *testing.T) {
	for host, want := range map[string]bool{
		"": false, "1.2.3.4": false, "0.0.0.0": false, "::ffff:1.2.3.4": false, "0:0:0:0:0:ffff:102:304": false, "::1": true, "2001:db8::1": true,
	} {
		assert.Equal(t, want, address.IsIPv6(host), host)
	}
}

func TestMayEndList(t *testing.T) {
	for _, value := range []string{"1.2.3.4", "1.2.3.4:80", "::", ":1:", "junk, 5.6.7.8,\t1.2.3.4", "[2001:DB8::f]:80", "fe80::1%eth0"} {
		assert.True(t, address.MayEndList(value), value)
	}
	for _, value := range []string{"", "*/*", "1.2.3", "12:30", "1.2.3.4, unknown", "Edg/120.0.0.0", "http://1.2.3.4:80", "a=x%20y"} {
		assert.False(t, address.MayEndList(value), value)
	}
}
