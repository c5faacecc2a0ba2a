package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAFailedAssertionIsACatch(t *testing.T) {
	change := func(from, to string) edit { return edit{"sample_test.go", from, to} }
	fail := change("assert.Positive", "assert.Negative")
	for name, c := range map[string]struct {
		edits []edit
		want  verdict
	}{
		"unchanged":          {nil, passed},
		"a failed assertion": {[]edit{fail}, caught},
		"a build error":      {[]edit{change("// afterwards", "nonsense")}, broken},
		"no tests":           {[]edit{change("TestSample", "TestOther")}, broken},
		"only a skip":        {[]edit{change("// afterwards", "t.Skip()")}, broken},
		"no assertion":       {[]edit{change("// afterwards", "t.Fail()")}, broken},
		"a panic":            {[]edit{fail, change("// afterwards", `panic("test timed out")`)}, broken},
		"a kill":             {[]edit{fail, change("// afterwards", "p, _ := os.FindProcess(os.Getpid()); _ = p.Kill(); select {}")}, broken},
		"a stale fault":      {[]edit{change("no such text", "")}, broken},
		"an ambiguous fault": {[]edit{change("assert", "assert")}, broken},
	} {
		got, err := test("testdata/sample", "^TestSample$", c.edits)
		assert.Equal(t, c.want, got, "%s: %v", name, err)
	}
}
