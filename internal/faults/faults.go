package main

// fault is a change to the sources that a rule's test must catch.
type fault struct {
	rule  int
	name  string
	edits []edit
}

// edit replaces text that occurs exactly once in a file.
type edit struct{ file, old, new string }

var faults = []fault{
	{1, "a zero limit is accepted", []edit{{"rate.go", "limit < 1 ||", "limit < 0 ||"}}},
	{1, "a window of 60 ns is accepted", []edit{{"rate.go", "window < minWindow ||", "window <= 0 ||"}}},
	{2, "an entry counts at exactly one window old", []edit{
		{"internal/timeline/search.go", "l.oldest > now-window", "l.oldest >= now-window"},
		{"internal/timeline/search.go", "e.stamp > cutoff", "e.stamp >= cutoff"},
	}},
	{3, "Retry-After is rounded down", []edit{{"headers.go", "ceilDiv(wait, time.Second)", "int64(wait/time.Second)"}}},
	{4, "reading creates the key", []edit{{
		"memory.go",
		"(stamps []int64, err error) {",
		"(stamps []int64, err error) {\n_ = s.records.update(&req, func(r record, expires, now int64) (record, int64) { return r, max(expires, now+1) })",
	}}},
	{4, "the history is not a copy", []edit{
		{"limiter.go", "type Limiter struct {", "type Limiter struct {\nshared []time.Time"},
		{"limiter.go", "times := make([]time.Time, len(stamps))", "times := append(l.shared[:0], make([]time.Time, len(stamps))...)\nl.shared = times\nif times == nil { return []time.Time{}, nil }"},
	}},
	{5, "a full window admits one more", []edit{{"record.go", "req.Cost <= usage[i].Remaining", "left >= 0"}}},
	{5, "a refusal is recorded", []edit{{"record.go", "admitted := fits && req.Mode", "admitted := req.Mode"}}},
	{6, "a client ID of up to 80 is accepted", []edit{{"keys.go", "maxClientIDLength = 40", "maxClientIDLength = 80"}}},
	{7, "a refusal is a 503", []edit{{"response.go", "http.StatusTooManyRequests, bodyLimited", "http.StatusServiceUnavailable, bodyLimited"}}},
	{7, "the chain is not aborted", []edit{{"response.go", "c.Abort()", ""}}},
	{8, "every client gets one key", []edit{{"keyspace.go", "k.keySeed, req.Key", `k.keySeed, ""`}}},
}
