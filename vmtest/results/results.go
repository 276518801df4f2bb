// Package results judges the output of Go test binaries that ran in a guest.
package results

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

const (
	beginMark = "@@vmtest begin "
	endMark   = "@@vmtest end "
)

// Package is the outcome of one test binary.
type Package struct {
	Name    string
	Passed  bool // it ran to its end and exited with 0
	Seconds int
	Tests   []*Test // the first has no name and holds the output outside any test
}

// Test is the outcome of a test or a subtest.
type Test struct {
	Name   string
	Action string // pass, fail, skip, or empty if it never ended
	Output []string
	Attrs  map[string]string // from testing.T.Attr
}

// Frame returns bash that runs command, a verbose test binary, in the form that Parse reads.
func Frame(pkg, command string) string {
	return fmt.Sprintf("echo '%s%s'; SECONDS=0; (%s); echo \"%s$? $SECONDS\"\n", beginMark, pkg, command, endMark)
}

// Parse reads the output of any number of frames. The last may be cut short.
func Parse(transcript string) ([]Package, error) {
	var packages []Package
	for _, frame := range strings.Split(transcript, beginMark)[1:] {
		name, rest, _ := strings.Cut(frame, "\n")
		text, end, _ := strings.Cut(rest, endMark)
		tests, err := parseTests(text)
		if err != nil {
			return nil, err
		}
		pkg := Package{Name: name, Tests: tests}
		var status int
		_, err = fmt.Sscan(end, &status, &pkg.Seconds)
		pkg.Passed = err == nil && status == 0
		packages = append(packages, pkg)
	}
	return packages, nil
}

func parseTests(text string) ([]*Test, error) {
	cmd := exec.Command("go", "tool", "test2json")
	cmd.Stdin = strings.NewReader(text)
	events, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go tool test2json: %w", err)
	}
	tests := []*Test{{}}
	byName := map[string]*Test{"": tests[0]}
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output, Key, Value string }
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, err
		}
		test := byName[event.Test]
		if test == nil {
			test = &Test{Name: event.Test, Attrs: map[string]string{}}
			byName[event.Test] = test
			tests = append(tests, test)
		}
		switch event.Action {
		case "pass", "fail", "skip":
			test.Action = event.Action
		case "attr":
			test.Attrs[event.Key] = event.Value
		case "output":
			if !strings.HasPrefix(event.Output, "=== ") {
				test.Output = append(test.Output, event.Output)
			}
		}
	}
	return tests, nil
}

func (p Package) count(action string) int {
	n := 0
	for _, test := range p.Tests[1:] {
		if test.Action == action {
			n++
		}
	}
	return n
}

// Summary is a line in the manner of `go test`, after the output of each test
// that failed or never ended, and the reason for each skip.
func (p Package) Summary(where string) string {
	var s strings.Builder
	for _, test := range p.Tests[1:] {
		switch test.Action {
		case "skip":
			fmt.Fprintf(&s, "skip\t%s: %s\n", test.Name, test.lastWords())
		case "":
			fmt.Fprintf(&s, "--- UNFINISHED: %s\n", test.Name)
			fallthrough
		case "fail":
			s.WriteString(strings.Join(test.Output, ""))
		}
	}
	verdict := "ok  "
	if !p.Passed {
		verdict = "FAIL"
		s.WriteString(strings.Join(p.Tests[0].Output, ""))
	}
	fmt.Fprintf(&s, "%s\t%s\t%ds\t[%s] %d passed, %d failed, %d skipped\n",
		verdict, p.Name, p.Seconds, where, p.count("pass"), p.count("fail"), p.count("skip"))
	return s.String()
}

// lastWords is the last line that the test itself logged.
func (t Test) lastWords() string {
	words := ""
	for _, line := range t.Output {
		if line = strings.TrimSpace(line); !strings.HasPrefix(line, "--- ") {
			words = line
		}
	}
	return words
}

// Verdict is nil if every package passed, some test ran, and each skip gave a reason.
func Verdict(packages []Package) error {
	var faults []error
	passed := 0
	for _, pkg := range packages {
		if !pkg.Passed {
			faults = append(faults, fmt.Errorf("%s failed", pkg.Name))
		}
		for _, test := range pkg.Tests[1:] {
			if test.Action == "skip" && test.lastWords() == "" {
				faults = append(faults, fmt.Errorf("%s skipped %s without a reason", pkg.Name, test.Name))
			}
		}
		passed += pkg.count("pass")
	}
	if len(faults) == 0 && passed == 0 {
		return errors.New("no test ran")
	}
	return errors.Join(faults...)
}
