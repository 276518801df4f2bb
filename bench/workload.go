package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

// workload races a command unconfined, with directories denied, and with a named
// path in the workspace as well. Each turn includes its launch.
func (s *site) workload(work string, seconds int, namedLimit float64, argv func() []string) []result {
	dirs := s.directories("work/.git", "work/vendored")
	behind := func(name string, wrapper []string) *side {
		return process(name, func() *exec.Cmd { return s.command(slices.Concat(wrapper, argv())...) })
	}
	unconfined := behind("unconfined", nil)
	anchored := behind("", s.wrapper(s.denyWrite(dirs...)))
	named := behind("", s.wrapper(s.denyWrite(append(dirs, s.file("work/.env", nil))...)))
	s.settle()
	s.race(seconds, unconfined, anchored, named)
	return []result{
		versus(work+", directories denied", anchored, unconfined, 1.03),
		versus(work+", a named path in the workspace", named, unconfined, namedLimit),
	}
}

func goRoot() string {
	return string(bytes.TrimSpace(must(output(exec.Command(need("go"), "env", "GOROOT")))))
}

// unpack makes its folder during the run, so that no grant from the launch covers it.
func unpack(s *site) []result {
	archive, tree := s.path("source.tar"), "src"
	if s.quick {
		tree = "src/net"
	}
	must(output(exec.Command("tar", "--create", "--dereference", "--mode=u+w", "--file", archive, "--directory", goRoot(), tree)))
	return s.workload("Unpack and delete Go's "+tree, 45, 1.8, func() []string {
		return []string{"/bin/sh", "-ec", `tar --extract --no-same-owner --file "$0"; rm -r src`, archive}
	})
}

// build compiles text/template afresh and links a program, with the rest of the
// standard library cached: the shape of a build after an edit.
func build(s *site) []result {
	imported := "text/template"
	if s.quick {
		imported = "unicode/utf16"
	}
	s.file("work/go.mod", []byte("module sample\n"))
	s.file("work/main.go", fmt.Appendf(nil, "package main\n\nimport _ %q\n\nfunc main() {}\n", imported))
	// Telemetry would leave a process running after the build.
	compiler, turn := filepath.Join(goRoot(), "bin/go"), 0
	must(output(s.command(compiler, "telemetry", "off")))
	return s.workload("go build", 20, 1.05, func() []string {
		turn++
		// The flag has no effect here, but is part of the cache key.
		return []string{compiler, "build", "-buildvcs=false", fmt.Sprintf("-gcflags=%s/...=-D=/%d", imported, turn), "."}
	})
}
