// Command faults proves that the tests of the eight rules can fail. It applies
// each rule's faults with go test -overlay, which leaves the sources alone, and
// demands a failed assertion. Run it from the module's root:
//
//	go run ./internal/faults
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	log.SetFlags(0)
	if got, err := test(".", "^TestRule", nil); got != passed {
		log.Fatalf("the unchanged code does not pass: %v", errors.Join(err, errors.New(string(got))))
	}
	missed := 0
	for _, f := range faults {
		got, err := test(".", fmt.Sprintf("^TestRule%d", f.rule), f.edits)
		if got == caught {
			log.Printf("caught  rule %d: %s", f.rule, f.name)
			continue
		}
		missed++
		log.Printf("MISSED  rule %d: %s: %v", f.rule, f.name, errors.Join(errors.New(string(got)), err))
	}
	if missed > 0 {
		log.Fatalf("%d of %d faults were not caught", missed, len(faults))
	}
}

type verdict string

const (
	passed verdict = "the tests passed"
	caught verdict = "an assertion failed"
	broken verdict = "the tests gave no answer"
)

// test runs the matching tests of the package in dir, with edits applied.
func test(dir, pattern string, edits []edit) (verdict, error) {
	temp, err := os.MkdirTemp("", "faults")
	if err != nil {
		return broken, err
	}
	defer func() { _ = os.RemoveAll(temp) }()
	overlay, err := writeOverlay(dir, temp, edits)
	if err != nil {
		return broken, err
	}
	command := exec.Command("go", "test", "-json", "-count=1", "-vet=off", "-timeout=1m", "-overlay", overlay, "-run", pattern, ".")
	command.Dir, command.Stderr = dir, os.Stderr
	events, err := command.Output()
	return judge(events, err == nil)
}

// writeOverlay puts edited copies in temp, and returns the file that lists them.
func writeOverlay(dir, temp string, edits []edit) (string, error) {
	replace := map[string]string{}
	for i, e := range edits {
		source, err := filepath.Abs(filepath.Join(dir, e.file))
		if err != nil {
			return "", err
		}
		text, err := os.ReadFile(cmp.Or(replace[source], source))
		if err != nil {
			return "", err
		}
		if n := bytes.Count(text, []byte(e.old)); n != 1 {
			return "", fmt.Errorf("the fault no longer applies: %s has %q %d times", e.file, e.old, n)
		}
		replace[source] = filepath.Join(temp, fmt.Sprint(i, ".go"))
		if err := os.WriteFile(replace[source], bytes.Replace(text, []byte(e.old), []byte(e.new), 1), 0o600); err != nil {
			return "", err
		}
	}
	list, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(temp, "overlay.json")
	return overlay, os.WriteFile(overlay, list, 0o600)
}

// judge reads the output of go test -json. Only a test binary that ran to its
// closing line counts: a build error, a panic, a time-out or a kill prints none.
func judge(events []byte, succeeded bool) (verdict, error) {
	var output strings.Builder
	var closing string
	var ran, asserted bool
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		if err := json.Unmarshal(line, &event); err != nil {
			return broken, err
		}
		output.WriteString(event.Output)
		if event.Test != "" {
			ran = ran || event.Action == "pass"
			asserted = asserted || strings.Contains(event.Output, "Error Trace:")
		} else if event.Output == "PASS\n" || event.Output == "FAIL\n" {
			closing = event.Output
		}
	}
	switch {
	case succeeded && closing == "PASS\n" && ran:
		return passed, nil
	case !succeeded && closing == "FAIL\n" && asserted:
		return caught, nil
	}
	return broken, errors.New(output.String())
}
