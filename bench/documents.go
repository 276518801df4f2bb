package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// policyOfSize returns a v1 policy of paths of 1 KiB, as many as fit.
func policyOfSize(size int) []byte {
	paths := make([]string, size>>10-1)
	for i := range paths {
		// Out of order, and alike for most of their length, as costs a sort most.
		paths[i] = fmt.Sprintf("%s/%020d", strings.Repeat("/directory", 100), i*2719%4096)
	}
	return filePolicy(paths)
}

func largeDocuments(s *site) (results []result) {
	large, small := s.document(policyOfSize(4<<20)), s.document(policyOfSize(4<<20/10))
	for _, c := range []struct{ verb, large, small string }{
		{"compile", large, small},
		{"verify", s.compile(large), s.compile(small)},
	} {
		argv := s.provider(c.verb, c.large)
		ours, tenth := s.program("", argv...), s.program("0.4 MiB", s.provider(c.verb, c.small)...)
		s.race(1, ours, tenth)
		var kib int
		must(fmt.Sscan(string(must(output(s.self("peak", nil, argv...)))), &kib))
		results = append(results, versus(c.verb+", 4 MiB policy", ours, tenth, 11),
			memoryWithin(c.verb+", 4 MiB policy, peak memory", kib, 64))
	}
	return results
}

// printPeak prints a command's peak resident memory in KiB. That figure is never
// below its parent's, so the parent has to be a small process of its own.
func printPeak(argv []string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return err
	}
	_, err := fmt.Println(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	return err
}

func badInput(s *site) (results []result) {
	const atOnce = 100 * time.Millisecond
	start := []byte(`{"version":"agentsuite.policy/v1","denyWritePaths":`)
	huge := s.document(start)
	check(os.Truncate(huge, 1<<30))
	nested := s.document(append(start, bytes.Repeat([]byte("["), 4_000_000)...))
	nestedTOML := s.document(append([]byte("default_profile = "), bytes.Repeat([]byte("["), 1_000_000)...))

	for _, c := range []struct {
		work string
		args []string
	}{
		{"compile, 1 GiB file", []string{"compile", huge}},
		{"verify, endless stream", []string{"verify", "/dev/zero"}},
		{"compile, deep nesting", []string{"compile", nested}},
		{"run, 1 GiB payload", []string{"run", "--payload", huge, "--", trivial}},
		{"run, deeply nested profile", []string{"run", "--cageforge", nestedTOML, "--", trivial}},
	} {
		// RLIMIT_DATA, since Go reserves more address space than this before main.
		argv := slices.Concat([]string{need("prlimit"), fmt.Sprint("--data=", 256<<20)}, s.provider(c.args...))
		refusing := &side{turn: func() time.Duration {
			cmd, start := s.command(argv...), time.Now()
			if _, err := output(cmd); cmd.ProcessState.ExitCode() != 125 {
				check(errors.Join(errors.New(c.work+" was not refused"), err))
			}
			return time.Since(start)
		}}
		s.race(0, refusing)
		results = append(results, result{Work: "Refusal under a 256 MiB cap: " + c.work, Ours: duration(refusing.time()),
			Turns: len(refusing.taken), Target: "≤ " + atOnce.String(), Met: refusing.time() <= atOnce})
	}
	return results
}
