package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// A payload is the tree that a guest sees at /vmtest:
//
//	job      the script to run
//	bin/     the project's programs, first on PATH
//	dist/    the .deb and the tarball, if a test needs them
//	repo/    the checkout, with each test binary in its package's directory
//	shared/  outside test files, if the checkout has them beside it
type payload struct {
	scratch string
	packing sync.Mutex // held while job is the script of one disk
}

func (p *payload) path(elem ...string) string {
	return filepath.Join(append([]string{p.scratch, "tree"}, elem...)...)
}

func (p *payload) remove() { _ = os.RemoveAll(p.scratch) }

// newPayload copies the checkout, which is the working directory, and builds its programs.
func newPayload(ctx context.Context) (*payload, error) {
	scratch, err := os.MkdirTemp("", "vmtest-")
	if err != nil {
		return nil, err
	}
	p := &payload{scratch: scratch}
	if err := p.fill(ctx); err != nil {
		p.remove()
		return nil, err
	}
	return p, nil
}

func (p *payload) fill(ctx context.Context) error {
	if err := os.MkdirAll(p.path("bin"), 0o755); err != nil {
		return err
	}
	sources, err := os.ReadDir(".")
	if err != nil {
		return err
	}
	args := []string{"-r", "-t", p.path("repo")}
	for _, source := range sources {
		if name := source.Name(); name != ".git" && name != "bin" && name != "dist" {
			args = append(args, "./"+name)
		}
	}
	if err := os.Mkdir(p.path("repo"), 0o755); err != nil {
		return err
	}
	if _, err := output(ctx, "cp", args...); err != nil {
		return err
	}
	if _, err := os.Stat("../shared"); err == nil {
		if err := os.CopyFS(p.path("shared"), os.DirFS("../shared")); err != nil {
			return err
		}
	}
	programs, err := list(ctx, `eq .Name "main"`, "./cmd/...", "./test/...")
	if err != nil {
		return err
	}
	_, err = output(ctx, "go", append([]string{"build", "-ldflags=-s -w", "-o", p.path("bin") + "/"}, programs...)...)
	return err
}

// addFile puts a file of the host in bin/.
func (p *payload) addFile(ctx context.Context, file string) error {
	_, err := output(ctx, "cp", "--", file, p.path("bin"))
	return err
}

// addTests builds the tests of the packages that match, and returns their directories.
func (p *payload) addTests(ctx context.Context, patterns []string) ([]string, error) {
	packages, err := list(ctx, "or .TestGoFiles .XTestGoFiles", patterns...)
	if err != nil {
		return nil, err
	}
	if len(packages) == 0 {
		return nil, fmt.Errorf("no tests in %s", strings.Join(patterns, " "))
	}
	for _, pkg := range packages {
		binary := p.path("repo", pkg, testBinary)
		if _, err := os.Stat(binary); err == nil {
			continue
		}
		if _, err := output(ctx, "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", binary, pkg); err != nil {
			return nil, err
		}
		if pkg == installedTests {
			if _, err := output(ctx, "make", "dist", "ARCHES=amd64", "DIST="+p.path("dist")); err != nil {
				return nil, err
			}
		}
	}
	return packages, nil
}

// disk packs the tree, with script as its job, into a new ext4 image.
func (p *payload) disk(ctx context.Context, script string) (string, error) {
	p.packing.Lock()
	defer p.packing.Unlock()
	if err := os.WriteFile(p.path("job"), []byte(script), 0o644); err != nil {
		return "", err
	}
	image, err := os.CreateTemp(p.scratch, "*.img")
	if err != nil {
		return "", err
	}
	_ = image.Close()
	_, err = output(ctx, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", p.path(), image.Name(), "2G")
	return image.Name(), err
}

// list returns, as ./dir, the packages for which a `go list` template condition holds.
func list(ctx context.Context, condition string, patterns ...string) ([]string, error) {
	format := "{{if " + condition + "}}.{{slice .ImportPath (len .Module.Path)}}{{end}}"
	out, err := output(ctx, "go", append([]string{"list", "-f", format}, patterns...)...)
	return strings.Fields(string(out)), err
}

func output(ctx context.Context, program string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, &stderr)
	}
	return out, nil
}
