package harness

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Session is a running probe that performs operations on request, so one
// launch serves many cases and the test can act between them.
type Session struct {
	*Process
	reporter          testing.TB
	requests, replies *os.File
	lines             *bufio.Reader
}

// Result is the probe's report of one operation.
type Result struct {
	Errno unix.Errno
	Value string
}

func (r Result) String() string {
	if r.Errno != 0 {
		return unix.ErrnoName(r.Errno)
	}
	return fmt.Sprintf("ok %q", r.Value)
}

// Confined starts a probe under "agentsuite-provider run OPTIONS…".
func (m Mode) Confined(t testing.TB, options ...string) *Session {
	t.Helper()
	return Attach(t, m.Run(options, Probe.Path(), "-"))
}

// Unconfined starts a probe as the command's user: the control.
func (m Mode) Unconfined(t testing.TB) *Session {
	t.Helper()
	return Attach(t, m.Bare(Probe.Path(), "-"))
}

// Attach starts cmd, which must end up running "probe -", and waits for its first answer.
func Attach(t testing.TB, cmd *exec.Cmd) *Session {
	t.Helper()
	stdin, requests, err := os.Pipe()
	Check(t, err)
	replies, stdout, err := os.Pipe()
	Check(t, err)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	s := &Session{Start(t, cmd), t, requests, replies, bufio.NewReader(replies)}
	Check(t, errors.Join(stdin.Close(), stdout.Close()))
	t.Cleanup(func() {
		s.End()
		Check(t, replies.Close())
	})
	s.Do("echo")
	return s
}

// In returns the same session, reporting to a subtest.
func (s *Session) In(t testing.TB) *Session {
	view := *s
	view.reporter = t
	return &view
}

// Send asks for an operation without waiting for its result.
func (s *Session) Send(words ...string) {
	line := make([]string, len(words))
	for i, word := range words {
		line[i] = strconv.Quote(word)
	}
	_, _ = fmt.Fprintln(s.requests, strings.Join(line, " ")) // Receive reports a probe that has gone.
}

// Receive returns the next result, or false if the probe has ended.
func (s *Session) Receive() (Result, bool) {
	t := s.reporter
	t.Helper()
	Check(t, s.replies.SetReadDeadline(time.Now().Add(Patience)))
	line, err := s.lines.ReadString('\n')
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the probe does not answer")
	}
	if err != nil {
		return Result{}, false
	}
	name, quoted, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
	errno, known := errnos()[name]
	value, err := strconv.Unquote(quoted)
	if err != nil || !known {
		t.Fatalf("the probe answered %q", line)
	}
	return Result{errno, value}, true
}

// Do performs an operation.
func (s *Session) Do(words ...string) Result {
	s.reporter.Helper()
	s.Send(words...)
	result, ok := s.Receive()
	if !ok {
		s.reporter.Fatalf("the run ended at %q: %s", words, s.Wait())
	}
	return result
}

// Must performs an operation that has to succeed, and returns its value.
func (s *Session) Must(words ...string) string {
	s.reporter.Helper()
	result := s.Do(words...)
	if result.Errno != 0 {
		s.reporter.Fatalf("%q: %s, want success", words, result)
	}
	return result.Value
}

// End lets the probe exit, and waits for the run.
func (s *Session) End() Exit {
	s.reporter.Helper()
	_ = s.requests.Close() // End may be called twice.
	return s.Wait()
}

var errnos = sync.OnceValue(func() map[string]unix.Errno {
	byName := map[string]unix.Errno{"ok": 0}
	for errno := unix.Errno(1); errno <= unix.EHWPOISON; errno++ {
		byName[unix.ErrnoName(errno)] = errno
	}
	return byName
})
