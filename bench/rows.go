package main

import (
	"errors"
	"os"
	"path/filepath"
)

// row is one experiment. It may yield several results.
type row struct {
	name    string
	measure func(*site) []result
}

func rows() []row {
	return []row{
		{"launch-1", launchDirectories(1, 1.0)},
		{"launch-32", launchDirectories(32, 0.5)},
		{"launch-256", launchDirectories(256, 0.1)},
		{"launch-4096", launchMostPaths},
		{"launch-mixed", launchMixed},
		{"launch-endpoints", launchMostEndpoints},
		{"launch-files", launchOverFiles},
		{"launch-siblings", launchBesideEntries},
		{"launch-mounts", launchAmongMounts},
		{"launch-profile", launchProfiles},
		{"peers", launchPeers},
		{"unpack", unpack},
		{"build", build},
		{"connect", connect},
		{"throughput", throughput},
		{"gateway", gateway},
		{"documents", largeDocuments},
		{"bad-input", badInput},
		{"memory", memory},
		{"commands", otherCommands},
	}
}

// abandoned ends a row early, as t.Fatal and t.Skip end a test.
type abandoned result

func check(err error) {
	if err != nil {
		panic(abandoned{Failed: err.Error()})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func skip(reason string) { panic(abandoned{Skipped: reason}) }

// attempt returns why job was abandoned, or nil if it ran to its end.
func attempt(job func()) (ending *abandoned) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case abandoned:
			ending = &cause
		default:
			panic(cause)
		}
	}()
	job()
	return nil
}

func (r row) run(o options, caller string) (results []result) {
	s := &site{options: o, caller: caller, root: filepath.Join(o.dir, "site")}
	ending := attempt(func() {
		s.directories("work", "home", "tmp", "policies")
		results = r.measure(s)
	})
	if err := errors.Join(s.stop(), os.RemoveAll(s.root)); ending != nil {
		results = append(results, result(*ending))
	} else if err != nil {
		results = append(results, result{Failed: err.Error()})
	}
	for i := range results {
		results[i].Row, results[i].As = r.name, caller
	}
	return results
}
