package conformance

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func TestHostChangesThatStopTheRun(t *testing.T) {
	changes := map[string]func(dir string) error{
		"anchored directory removed":  func(d string) error { return os.RemoveAll(d + "/top/hooks") },
		"anchored directory renamed":  func(d string) error { return os.Rename(d+"/top/hooks", d+"/top/old") },
		"anchored directory replaced": func(d string) error { return exchange(d+"/free", d+"/top/hooks") },
		"its ancestor renamed":        func(d string) error { return os.Rename(d+"/top", d+"/old") },
		"a name's ancestor replaced":  func(d string) error { return exchange(d+"/free", d+"/conf") },
		"symlink at an absent name":   func(d string) error { return os.Symlink("../free/file", d+"/conf/absent") },
		"symlink over a file": func(d string) error {
			return errors.Join(os.Symlink("../free/file", d+"/conf/link"), os.Rename(d+"/conf/link", d+"/conf/name"))
		},
		"a denied symlink pointed elsewhere": func(d string) error {
			return errors.Join(os.Symlink("../free/file", d+"/conf/new"), os.Rename(d+"/conf/new", d+"/conf/rc"))
		},
		"hard link at a name":             func(d string) error { return os.Link(d+"/free/other", d+"/conf/absent") },
		"symlink at a missing ancestor":   func(d string) error { return os.Symlink("free", d+"/missing") },
		"directory with a file held open": func(d string) error { return os.Rename(d+"/free", d+"/conf/absent") },
		"file held open moved to a name":  func(d string) error { return os.Rename(d+"/conf/held", d+"/conf/name") },
		"file held open linked to a name": func(d string) error { return os.Link(d+"/conf/held", d+"/conf/absent") },
	}
	someModes(t, func(t *testing.T, mode harness.Mode) {
		for name, change := range changes {
			t.Run(name, func(t *testing.T) {
				dir := mode.TempDir(t)
				mode.Populate(t, dir, "top/hooks/file", "conf/name", "conf/held", "conf/rc -> name", "free/file", "free/other")
				probe := mode.Confined(t, denyWrite(dir+"/top/hooks", dir+"/conf/name", dir+"/conf/rc", dir+"/conf/absent", dir+"/missing/name")...)
				probe.Must("open", dir+"/conf/held", num(unix.O_WRONLY))
				probe.Must("open", dir+"/free/file", num(unix.O_WRONLY))
				harness.Check(t, change(dir))
				if exit := probe.Wait(); exit.Code() != hostChanged || !strings.Contains(exit.Stderr, dir) {
					t.Errorf("want status 123 and the path, got %s", exit)
				}
			})
		}
	})
}

// What the host moves to a denied name may carry a grant, or be open for
// reading. Either the run stops, or the name is as protected as any other.
func TestHostMovesSomethingKnownToADeniedName(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		for name, scene := range map[string]struct {
			moved string
			// open returns a path by which the command reaches the file afterwards.
			open func(probe *harness.Session) string
		}{
			"sibling directory":     {"free", func(*harness.Session) string { return ".env/file" }},
			"directory held open":   {"free", func(p *harness.Session) string { return byNumber(p.Must("open", "free", "0")) + "/file" }},
			"file open for reading": {"free/file", func(p *harness.Session) string { return byNumber(p.Must("open", "free/file", "0")) }},
			"file open by a link since removed": {"free/file", func(p *harness.Session) string {
				p.Must("link", "free/file", "free/link")
				fd := p.Must("open", "free/link", "0")
				p.Must("unlink", "free/link")
				return byNumber(fd)
			}},
		} {
			t.Run(name, func(t *testing.T) {
				p := newProject(t, mode)
				probe := mode.Confined(t, p.options()...)
				probe.Must("chdir", p.dir)
				path := scene.open(probe)
				harness.Check(t, os.Rename(p.dir+"/"+scene.moved, p.absent))
				time.Sleep(time.Duration(scaled(150, 400)) * time.Millisecond) // The moment before a stop is a declared limit.
				before := p.snapshot(t)
				for _, change := range tamperings(path) {
					probe.Send(change...)
					if result, running := probe.Receive(); !running {
						wantEqual(t, "status", probe.Wait().Code(), hostChanged)
					} else if result.Errno == 0 {
						t.Errorf("%q was allowed", change)
					}
				}
				before.Unchanged(t)
			})
		}
	})
}

func exchange(a, b string) error {
	return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
}

func TestHostChangesThatDoNot(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		probe := mode.Confined(t, p.options()...)
		for _, step := range []struct {
			name, path string
			change     func()
		}{
			{"edit in place", p.named, func() { harness.Check(t, os.WriteFile(p.named, []byte("edited"), 0)) }},
			{"atomic save", p.named, func() { save(t, mode, p.named, "saved") }},
			{"save with a backup", p.named, func() {
				harness.Check(t, os.Rename(p.named, p.named+"~"))
				mode.Populate(t, p.dir, "config")
			}},
			{"remove and recreate", p.named, func() {
				harness.Check(t, os.Remove(p.named))
				wantDenied(t, probe, "write", p.named)
				mode.Populate(t, p.dir, "config")
			}},
			{"create", p.absent, func() { mode.Populate(t, p.dir, ".env") }},
			{"move a file in from a granted directory", p.absent, func() { harness.Check(t, os.Rename(p.dir+"/free/file", p.absent)) }},
			{"save beneath an anchored path", p.anchored + "/file", func() { save(t, mode, p.anchored+"/file", "saved") }},
			{"add beneath it", p.anchored + "/sub/new", func() { mode.Populate(t, p.anchored, "sub/new") }},
			{"rename and replace a sibling", p.named, func() {
				harness.Check(t, os.Rename(p.dir+"/free", p.dir+"/moved"))
				mode.Populate(t, p.dir, "free/")
			}},
		} {
			step.change()
			before := p.snapshot(t)
			wantEqual(t, step.name+": content", probe.Must("read", step.path), content(t, step.path))
			wantEqual(t, step.name+": changes allowed", tamper(probe, step.path), 0)
			probe.Must("write", p.dir+"/free/other")
			before.Unchanged(t)
		}
		probe.Must("sleep", "100ms")
		wantEqual(t, "status", probe.End().Status, 0)
	})
}

// The file is judged through a descriptor, since the next save replaces it.
func TestHostSavesAgainstATightLoop(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		paths := []string{p.named, p.absent, p.anchored + "/file"}
		tampered := func(path string) bool {
			file, err := os.CreateTemp(p.dir+"/free", "")
			harness.Check(t, err)
			_, err = file.WriteString("saved")
			harness.Check(t, errors.Join(err, file.Chown(mode.UID, mode.GID), file.Close(), os.Rename(file.Name(), path)))
			for range 20 {
				var st unix.Stat_t
				if unix.Lstat(path, &st) != nil || st.Size != 5 || st.Mode&0o777 != 0o600 || st.Mtim.Sec == 2000 {
					return true
				}
			}
			return false
		}
		hammer := func(probe *harness.Session, path string) {
			for _, change := range append(tamperings(path), []string{"unlink", path}) {
				probe.Must(append([]string{"spin"}, change...)...)
			}
		}
		probe := mode.Confined(t, p.options()...)
		for _, path := range paths {
			hammer(probe, path)
			for range scaled(300, 15) {
				if tampered(path) {
					t.Fatalf("%s was changed after the host saved it", path)
				}
			}
			probe.Must("halt")
			wantEqual(t, "content", content(t, path), "saved")
		}
		wantEqual(t, "status", probe.End().Status, 0)
		hammer(mode.Unconfined(t), p.named)
		harness.Eventually(t, "the control changes the file", func() bool { return tampered(p.named) })
	})
}

func TestNoPlaceholder(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		before := harness.Snapshot(t, p.dir)
		probe := mode.Confined(t, p.options(denyWrite(p.dir+"/a/b/c")...)...)
		wantEqual(t, "listing", probe.Must("list", p.dir), "config\nfile\nfree\nhooks")
		before.Unchanged(t)
		harness.Check(t, probe.Cmd.Process.Kill())
		probe.Wait()
		before.Unchanged(t)
	})
}

func TestOverlappingRuns(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p, allowed := newProject(t, mode), serve(t, "tcp", "127.0.0.1:0")
		before := p.snapshot(t)
		var runs []*harness.Session
		for range scaled(30, 3) {
			runs = append(runs, mode.Confined(t, p.options("--allow-tcp", allowed.address)...))
		}
		for i, probe := range runs {
			probe.Must("write", p.dir+"/run"+num(i))
			probe.Must("connect", allowed.address)
			wantErrno(t, unix.EPERM, probe, "connect", "127.0.0.1:1")
			wantEqual(t, "changes allowed", tamper(probe, p.named)+tamper(probe, p.absent)+tamper(probe, p.anchored+"/file"), 0)
			if i%2 == 0 {
				wantEqual(t, "status", probe.End().Status, 0)
			} else {
				harness.Check(t, probe.Cmd.Process.Kill())
			}
		}
		before.Unchanged(t)
	})
}

// A build directory comes and goes.
func TestHostMakesAndRemovesAMissingAncestor(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		denied := dir + "/build/name"
		probe := mode.Confined(t, denyWrite(denied)...)
		settle := num(scaled(60, 200)) + "ms"
		for round := range 3 {
			if round > 0 {
				harness.Check(t, os.RemoveAll(dir+"/build"))
				probe.Must("sleep", settle)
			}
			mode.Populate(t, dir, "build/")
			probe.Must("sleep", settle)
			probe.Must("write", dir+"/build/other")
			wantDenied(t, probe, "write", denied)
		}
		harness.Check(t, os.Symlink("other", denied))
		wantEqual(t, "status", probe.Wait().Code(), hostChanged)
	})
}

// A link that the command cannot change needs no mediator, but still needs watching.
func TestHostRepointsALinkOnTheWay(t *testing.T) {
	needRoot(t, "a directory of another user")
	someModes(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, "one/hooks/", "two/hooks/", "fixed/current -> ../one", "next -> ../two")
		harness.Check(t, os.Chown(dir+"/fixed", 1234, 1234))
		probe := mode.Confined(t, "--deny-write", dir+"/fixed/current/hooks")
		harness.Check(t, os.Rename(dir+"/next", dir+"/fixed/current"))
		wantEqual(t, "status", probe.Wait().Code(), hostChanged)
	})
}
