// Probe performs named operations by raw system call and reports each errno,
// so that end-to-end tests need no other tool in a guest.
//
//	probe OP ARG… [';' OP ARG…]…   exit status 1 if any operation failed
//	probe -                        one operation a line, as Go-quoted words
//
// Each operation prints one line: "ok" or the errno's name, then a quoted value.
// Descriptors stay open from one operation to the next.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// An operation returns a value to report, and an error that wraps an errno.
type operation func(args []string) (string, error)

var operations = map[string]operation{}

// Credentials, namespaces and filters belong to a thread, so all operations share one.
func init() { runtime.LockOSThread() }

func main() {
	args := os.Args[1:]
	if slices.Equal(args, []string{"-"}) {
		serve()
		return
	}
	status := 0
	for len(args) > 0 {
		end := slices.Index(args, ";")
		if end < 0 || takesRest(args[0]) {
			end = len(args)
		}
		if !perform(args[:end]) {
			status = 1
		}
		args = args[min(end+1, len(args)):]
	}
	os.Exit(status)
}

func serve() {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		var words []string
		for rest := lines.Text(); rest != ""; {
			word := must(strconv.QuotedPrefix(rest))
			words = append(words, must(strconv.Unquote(word)))
			rest = strings.TrimPrefix(rest[len(word):], " ")
		}
		perform(words)
	}
}

func perform(words []string) bool {
	verdict, value := attempt(words)
	fmt.Printf("%s %q\n", verdict, value)
	return verdict == "ok"
}

func attempt(words []string) (verdict, value string) {
	op, ok := operations[words[0]]
	if !ok {
		fatal(fmt.Errorf("no operation %q", words[0]))
	}
	value, err := op(words[1:])
	if err == nil {
		return "ok", value
	}
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		fatal(fmt.Errorf("%s: %w", words[0], err))
	}
	return unix.ErrnoName(errno), value
}

// fatal is for faults of the test, which must never read as a denial.
func fatal(err error) {
	fmt.Fprintln(os.Stderr, "probe:", err)
	os.Exit(99)
}

func check(err error) {
	if err != nil {
		fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(text string) int { return int(must(strconv.ParseInt(text, 0, 64))) }

func counted(n int, err error) (string, error) { return strconv.Itoa(n), err }

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
