// Bench measures the provider against its speed targets, and prints a Markdown
// table. Run it from the repository's root; docs/performance.md has the method.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// roleVariable tells a copy of this program what it is for.
const roleVariable = "AGENTSUITE_BENCH_ROLE"

type options struct {
	rows        *regexp.Regexp
	quick, json bool
	dir, as     string
}

func main() {
	var err error
	switch role := os.Getenv(roleVariable); role {
	case "client":
		err = serveRequests()
	case "peak":
		err = printPeak(os.Args[1:])
	case "measure":
		err = measureRows(parseFlags())
	default:
		err = conduct(parseFlags())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() options {
	o := options{rows: regexp.MustCompile("")}
	flag.Func("rows", "measure only the rows whose name matches `REGEXP`", func(text string) (err error) {
		o.rows, err = regexp.Compile(text)
		return err
	})
	flag.Func("as", "measure only as `WHO`: root or unprivileged", func(who string) error {
		if o.as = who; who != asRoot && who != asUnprivileged {
			return errors.New("want root or unprivileged")
		}
		return nil
	})
	flag.BoolVar(&o.quick, "quick", false, "few turns, small trees and no guest: shows that every row runs")
	flag.BoolVar(&o.json, "json", false, "print JSON lines instead of progress and a table")
	flag.StringVar(&o.dir, "dir", "/var/tmp", "make scratch files beneath `DIR`, which every user must be able to reach")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run ./bench [flags]")
		flag.PrintDefaults()
		fmt.Fprint(os.Stderr, "rows:")
		for _, row := range rows() {
			fmt.Fprint(os.Stderr, " ", row.name)
		}
		fmt.Fprintln(os.Stderr, "", guestRow)
	}
	if flag.Parse(); flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	return o
}

// conduct builds the programs, has the rows measured, and prints the results.
// A missed target is a result; only a measurement that failed is an error.
func conduct(o options) (err error) {
	// The first signal reaches the measuring process too, and we clean up after it.
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT)
	unix.Umask(0o022)
	if o.dir, err = filepath.Abs(o.dir); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(o.dir, "bench")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := errors.Join(os.Chmod(scratch, 0o755), install(scratch)); err != nil {
		return err
	}

	measure := exec.Command(filepath.Join(scratch, "bench"), slices.Concat(os.Args[1:], []string{"-dir", scratch})...)
	measure.Env = append(os.Environ(), roleVariable+"=measure")
	measure.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if os.Geteuid() == 0 {
		measure.SysProcAttr.Cloneflags = unix.CLONE_NEWNET
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked.
	results, err := collect(measure)
	if err != nil {
		return err
	}
	if o.rows.MatchString(guestRow) && !o.quick {
		results = append(results, measureInGuest(o, scratch)...)
	}
	if len(results) == 0 {
		return errors.New("no row was selected; -h lists them")
	}

	if o.json {
		err = emit(results)
	} else {
		_, err = fmt.Print(heading(o), table(results))
	}
	if slices.ContainsFunc(results, func(r result) bool { return r.Failed != "" }) {
		err = errors.Join(err, errors.New("some measurements failed"))
	}
	return err
}

// install puts static builds of the provider and of this program where every
// user can run them. A guest has no Go, and names a folder that holds both.
func install(dir string) error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir+"/",
		"agentsuite-provider/cmd/agentsuite-provider", "agentsuite-provider/bench")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if built := os.Getenv("AGENTSUITE_BIN_DIR"); built != "" {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		cmd = exec.Command("install", filepath.Join(built, "agentsuite-provider"), self, dir)
	}
	_, err := output(cmd)
	return err
}

// measureRows runs in the network namespace that conduct made for root.
func measureRows(o options) error {
	callers := []string{asUnprivileged}
	if os.Geteuid() == 0 {
		callers = []string{asRoot, asUnprivileged}
		loopback, err := netlink.LinkByName("lo")
		if err == nil {
			err = netlink.LinkSetUp(loopback)
		}
		if err != nil {
			return err
		}
	}
	for _, row := range rows() {
		for _, caller := range callers {
			if !o.rows.MatchString(row.name) || o.as != "" && o.as != caller {
				continue
			}
			if !o.json {
				fmt.Fprintf(os.Stderr, "%s, %s\n", row.name, caller)
			}
			if err := emit(row.run(o, caller)); err != nil {
				return err
			}
		}
	}
	return nil
}

func emit(results []result) error {
	for _, r := range results {
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
			return err
		}
	}
	return nil
}

// collect runs a program that emits results.
func collect(cmd *exec.Cmd) ([]result, error) {
	cmd.Stderr = os.Stderr
	lines, failure := cmd.Output()
	var results []result
	for decoder := json.NewDecoder(bytes.NewReader(lines)); ; {
		var r result
		if err := decoder.Decode(&r); err == io.EOF {
			return results, failure
		} else if err != nil {
			return results, errors.Join(failure, fmt.Errorf("%w in %q", err, lines))
		}
		results = append(results, r)
	}
}
