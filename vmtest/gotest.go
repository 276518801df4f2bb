package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"agentsuite-provider/vmtest/results"
)

const testBinary = "vmtest.test"

// testOptions are the flags of `go test` that a guest passes on.
type testOptions struct {
	run     string
	short   bool
	verbose bool
}

// test runs the packages' test binaries in one boot, and writes a summary to out.
func (m machine) test(ctx context.Context, p *payload, packages []string, opts testOptions, out io.Writer) ([]results.Package, error) {
	var script strings.Builder
	for _, pkg := range packages {
		// The binary times out first, so that a hung test prints its stacks.
		command := fmt.Sprintf("cd %s && ./%s -test.v -test.short=%t -test.timeout=%v -test.run=%s",
			quote(pkg), testBinary, opts.short, (m.timeout * 9 / 10).Round(time.Second), quote(opts.run))
		script.WriteString(results.Frame(pkg, command))
	}

	var transcript bytes.Buffer
	sink := io.Writer(&transcript)
	if opts.verbose {
		sink = io.MultiWriter(sink, out)
	}
	_, bootErr := m.run(ctx, p, script.String(), sink)
	ran, parseErr := results.Parse(transcript.String())
	for _, pkg := range ran {
		if _, err := io.WriteString(out, pkg.Summary(m.String())); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(bootErr, parseErr, results.Verdict(ran)); err != nil {
		return ran, fmt.Errorf("%v: %w", m, err)
	}
	return ran, nil
}

// quote makes text one word for the shell.
func quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
