// Package cli tests the provider's command line as its users meet it.
package cli

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"agentsuite-provider/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.Provider) }

func TestScripts(t *testing.T) {
	path := searchPath(t)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", path)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "schema": schema, "listen": listen},
	})
}

// searchPath returns a PATH that finds the provider. An ordinary user's tests
// hold capabilities in their namespace, which the probe drops for it.
func searchPath(t *testing.T) string {
	path := filepath.Dir(harness.Provider.Path()) + ":" + os.Getenv("PATH")
	if harness.Root() {
		return path
	}
	dir := t.TempDir()
	wrapper := fmt.Sprintf("#!/bin/sh\nexec '%s' exec '%s' \"$@\"\n", harness.Probe.Path(), harness.Provider.Path())
	harness.Check(t, os.WriteFile(filepath.Join(dir, string(harness.Provider)), []byte(wrapper), 0o755))
	return dir + ":" + path
}

// exits STATUS ARG… runs the provider and requires that exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(string(harness.Provider), args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// schema NAME FILE requires that FILE, or each line of it for a log, fits schemas/NAME.schema.json.
func schema(ts *testscript.TestScript, negated bool, args []string) {
	documents := []string{ts.ReadFile(args[1])}
	if args[0] == "log" {
		documents = strings.Split(strings.TrimSuffix(documents[0], "\n"), "\n")
	}
	for _, document := range documents {
		if err := validate(args[0], []byte(document)); (err != nil) != negated {
			ts.Fatalf("%s: validation gave %v", document, err)
		}
	}
}

func validate(name string, document []byte) error {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
	if err != nil {
		return err
	}
	return compiler.MustCompile("../../schemas/" + name + ".schema.json").Validate(instance)
}

// listen VARIABLE starts a loopback server and puts its IP:PORT in VARIABLE.
// listen unix PATH starts one on a Unix socket.
func listen(ts *testscript.TestScript, _ bool, args []string) {
	network, address := "tcp4", "127.0.0.1:0"
	if args[0] == "unix" {
		network, address = "unix", ts.MkAbs(args[1])
	}
	server, err := net.Listen(network, address)
	ts.Check(err)
	ts.Defer(func() { _ = server.Close() })
	ts.Setenv(args[0], server.Addr().String())
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			_, _ = conn.Write([]byte("hello\n"))
			_ = conn.Close()
		}
	}()
}
