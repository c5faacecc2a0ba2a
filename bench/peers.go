package main

import (
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// race is a scenario in which every limiter serves the same traffic.
type race struct {
	name    string
	job     job // roomy, unless it has a limit
	load    load
	status  int // 200 if zero
	traffic func() traffic
}

func (r race) scenario() scenario {
	if r.job.limit == 0 {
		r.job.limit = roomy
	}
	r.job.window = time.Minute
	s := scenario{name: r.name, rival: true}
	for _, limiter := range limiters {
		s.contenders = append(s.contenders, contender{limiter.name, func() sample {
			l := r.load
			l.caller = serving(newEngine(r.job.proxied, limiter.mount(r.job)), r.traffic(), max(r.status, http.StatusOK))
			return l.measure()
		}})
	}
	return s
}

func peerScenarios() (all []scenario) {
	const many, million = 10_000, 1_000_000
	peers := func(n int, text func(int) string) func() traffic {
		return func() traffic { return direct(shuffled(n, 4, text)) }
	}
	forwarded := func(text func(int) string) func() traffic {
		return func() traffic { return withHeader("X-Forwarded-For", shuffled(many, 4, text)) }
	}
	from := func(client http.Header, shape func() traffic) func() traffic {
		return func() traffic { return sentBy(client, shape()) }
	}
	once, known := load{warm: 1}, load{warm: many}
	proxied, cpus := job{proxied: true}, runtime.GOMAXPROCS(0)

	for _, r := range []race{
		{name: "peers/one key", load: once, traffic: peers(1, peerV4)},
		{name: "peers/10,000 keys", load: known, traffic: peers(many, peerV4)},
		{name: "peers/refused", job: job{limit: 1}, load: once, status: http.StatusTooManyRequests, traffic: peers(1, peerV4)},
		{name: "peers/parallel, one key", load: load{warm: 1, callers: cpus}, traffic: peers(1, peerV4)},
		{name: "peers/parallel, 10,000 keys", load: load{warm: many, callers: cpus}, traffic: peers(many, peerV4)},
		{name: "peers/1,000,000 keys", load: load{warm: million, atLeast: 3 * million}, traffic: peers(million, peerV4)},
		{name: "peers/trusted proxy", job: proxied, load: known, traffic: forwarded(ipv4)},

		{name: "varied/3 request headers", load: known, traffic: from(apiClient, peers(many, peerV4))},
		{name: "varied/10 request headers", load: known, traffic: from(browser, peers(many, peerV4))},
		{name: "varied/IPv6", load: known, traffic: peers(many, peerV6)},
		{name: "varied/proxy, 10 request headers", job: proxied, load: known, traffic: from(browser, forwarded(ipv4))},
		{name: "varied/proxy, IPv6 clients", job: proxied, load: known, traffic: forwarded(ipv6)},
		{name: "varied/proxy, 10 hops", job: proxied, load: known, traffic: forwarded(func(client int) string {
			return ipv4(client) + strings.Repeat(", 10.20.30.40", 9)
		})},
		{name: "varied/proxy, 300 forged hops", job: proxied, load: known, traffic: forwarded(func(client int) string {
			return strings.Repeat("198.51.100.1, ", 300) + ipv4(client)
		})},
		{name: "varied/4 KB tokens", job: job{header: "Authorization"}, load: known, traffic: func() traffic {
			return withHeader("Authorization", shuffled(1000, 1, func(client int) string {
				return strings.Repeat("x", 4096) + strconv.Itoa(client)
			}))
		}},
		{name: "varied/skewed keys", load: load{warm: million, atLeast: million}, traffic: func() traffic {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(3, 4)), 1.1, 1, million)
			return direct(newTexts(4*million, func(int) string { return peerV4(int(zipf.Uint64())) }))
		}},
		{name: "varied/every key new", load: load{atLeast: 2 * million}, traffic: func() traffic {
			return direct(shuffled(3*million, 1, peerV4))
		}},
	} {
		all = append(all, r.scenario())
	}
	return all
}
