package main

import (
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// takesRest reports whether an operation's arguments may contain ";".
func takesRest(name string) bool { return name == "exec" || name == "echo" }

func init() {
	// echo reports its arguments, each followed by a NUL.
	operations["echo"] = func(a []string) (text string, _ error) {
		for _, arg := range a {
			text += arg + "\x00"
		}
		return text, nil
	}
	operations["getenv"] = func(a []string) (string, error) { return os.Getenv(a[0]), nil }
	// id reports UID:GID.
	operations["id"] = func([]string) (string, error) {
		return strconv.Itoa(os.Getuid()) + ":" + strconv.Itoa(os.Getgid()), nil
	}
	operations["exit"] = func(a []string) (string, error) {
		os.Exit(number(a[0]))
		return "", nil
	}
	// sleep DURATION, written as 10s.
	operations["sleep"] = func(a []string) (string, error) {
		time.Sleep(must(time.ParseDuration(a[0])))
		return "", nil
	}
	// exec PROGRAM ARG… replaces the probe, and passes on no capability that
	// the test holds in its own user namespace.
	operations["exec"] = func(a []string) (string, error) {
		check(unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
		return "", unix.Exec(must(exec.LookPath(a[0])), a, os.Environ())
	}
}
