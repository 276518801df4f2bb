package conformance

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// fileCase is one call on one kind of subject.
type fileCase struct {
	fileCall
	subject subject
}

func (fc fileCase) String() string { return fmt.Sprintf("%s (%s)", fc.name, fc.subject) }

func fileCases(on ...subject) (cases []fileCase) {
	for _, call := range fileCalls() {
		for _, subject := range call.on {
			if len(on) == 0 || slices.Contains(on, subject) {
				cases = append(cases, fileCase{call, subject})
			}
		}
	}
	return cases
}

// stage gives each case a target of its own in one directory, so that a single
// launch serves them all and no verdict depends on another.
type stage struct {
	t     *testing.T
	mode  harness.Mode
	root  string
	cases []fileCase
}

func newStage(t *testing.T, mode harness.Mode, root string, cases []fileCase) stage {
	mode.Populate(t, root, "spare/")
	return stage{t, mode, root, cases}
}

func (s stage) guard() string { return s.root + "/guard" }

func (s stage) site(i int) site {
	return site{s.guard() + "/" + num(i), sync.OnceValue(func() string {
		spare := s.root + "/spare/" + num(i)
		s.mode.Populate(s.t, spare, "file", "directory/", "symlink -> file")
		return spare
	})}
}

// watched is what the case must not change: its target, and what that points to.
func (s stage) watched(i int) []string {
	target := s.site(i).target
	if s.cases[i].subject == aSymlink {
		return []string{target, target + ".pointee"}
	}
	return []string{target}
}

func (s stage) targets() (paths []string) {
	for i := range s.cases {
		paths = append(paths, s.site(i).target)
	}
	return paths
}

func (s stage) createSubjects(t *testing.T) {
	subjects := []string{"./"}
	for i, fc := range s.cases {
		switch name := num(i); fc.subject {
		case aFile:
			subjects = append(subjects, name)
		case aDirectory:
			subjects = append(subjects, name+"/")
		case aSymlink:
			subjects = append(subjects, name+".pointee", name+" -> "+name+".pointee")
		}
	}
	s.mode.Populate(t, s.guard(), subjects...)
	s.mark()
}

func (s stage) mark() {
	for _, target := range s.targets() {
		_ = unix.Lsetxattr(target, "user.mark", []byte("old"), 0) // The control shows where that is unsupported.
	}
}

func (s stage) try(probe *harness.Session, i int) unix.Errno {
	return try(probe, func(c *calls) { s.cases[i].script(c, s.site(i)) })
}

func (s stage) wantAllDenied(t *testing.T, probe *harness.Session) {
	for i, fc := range s.cases {
		before := harness.Snapshot(t, s.watched(i)...)
		if s.try(probe, i) == 0 {
			t.Errorf("%s was allowed", fc)
		}
		if changes := before.Changes(t); len(changes) > 0 {
			t.Errorf("%s changed %s", fc, changes)
		}
	}
}

// beyondThePolicy lists the calls that may fail on allowed files too, provided
// that check declares it in these words.
var beyondThePolicy = map[string]string{
	"btrfs subvolume":              "btrfs subvolume",
	"setxattrat":                   "unknown calls",
	"removexattrat":                "unknown calls",
	"file_setattr":                 "unknown calls",
	"FS_IOC_ENABLE_VERITY":         "verity",
	"FS_IOC_SET_ENCRYPTION_POLICY": "encryption",
}

// wantAsControl checks that each call has the control's result and leaves the control's tree.
func (s stage) wantAsControl(t *testing.T, options []string, control stage, verdicts []unix.Errno) {
	declared := harness.Succeed(t, s.mode.Caller(s.mode.Argv("check", append(options, "--json")...)...))
	probe := s.mode.Confined(t, options...)
	for i, fc := range s.cases {
		got := s.try(probe, i)
		switch {
		case fc.traits&privileged != 0:
		case verdicts[i] == unix.ENOSYS: // This kernel has no such call to compare with.
		case got == unix.ENOSYS && strings.HasPrefix(fc.name, "openat2") && landlockABI() < 3:
			// Declared: without a truncate right, flags held in memory cannot be judged.
		case got != 0 && beyondThePolicy[fc.name] != "" && strings.Contains(declared, beyondThePolicy[fc.name]):
		case got != verdicts[i]:
			t.Errorf("%s: %s, unconfined %s", fc, verdict(got), verdict(verdicts[i]))
		default:
			if differences := compareTrees(t, control.site(i).target, s.site(i).target); len(differences) > 0 {
				t.Errorf("%s differs from the control: %s", fc, differences)
			}
		}
	}
}

// compareTrees lists what differs between two trees, but for inode numbers and
// the times that the kernel chose.
func compareTrees(t *testing.T, want, got string) []string {
	portable := func(root string) harness.Tree {
		tree := harness.Tree{Entries: map[string]harness.Entry{}}
		for path, entry := range harness.Snapshot(t, root).Entries {
			entry.Inode, entry.Changed = 0, unix.Timespec{}
			if entry.Modified.Sec > 1_000_000 {
				entry.Modified = unix.Timespec{}
			}
			tree.Entries["."+strings.TrimPrefix(path, root)] = entry
		}
		return tree
	}
	return portable(want).Diff(portable(got))
}

// TestFileCalls makes every call of the contract against each kind of denied
// path, and beside them, where it must work as it does unconfined.
func TestFileCalls(t *testing.T) {
	half := turn(t)
	eachFilesystem(t, func(t *testing.T, mode harness.Mode, root string) {
		control := newStage(t, mode, root+"/control", fileCases())
		control.createSubjects(t)
		unconfined := mode.Unconfined(t)
		var verdicts []unix.Errno
		for i, fc := range control.cases {
			errno := control.try(unconfined, i)
			verdicts = append(verdicts, errno)
			excused := fc.traits&optional != 0 && unsupported(errno) || fc.traits&privileged != 0 && mode.UID != 0
			if errno != 0 && !excused {
				t.Errorf("control: %s: %s", fc, verdict(errno))
			}
		}

		// Under -short each filesystem takes half of the placements.
		half++
		index := half
		run := func(name string, test func(*testing.T)) {
			if index++; !testing.Short() || index%2 == 0 {
				t.Run(name, test)
			}
		}
		run("anchored", func(t *testing.T) {
			s := newStage(t, mode, root+"/anchored", fileCases())
			s.createSubjects(t)
			before := harness.Snapshot(t, s.guard())
			s.wantAllDenied(t, mode.Confined(t, denyWrite(s.guard())...))
			before.Unchanged(t)
		})
		run("anchored while mediated", func(t *testing.T) {
			s := newStage(t, mode, root+"/mediated", fileCases())
			s.createSubjects(t)
			s.wantAllDenied(t, mode.Confined(t, denyWrite(s.guard(), s.root+"/absent", s.root+"/spare/absent")...))
		})
		run("named", func(t *testing.T) {
			s := newStage(t, mode, root+"/named", fileCases())
			s.createSubjects(t)
			s.wantAllDenied(t, mode.Confined(t, denyWrite(s.targets()...)...))
		})
		run("named, then saved by the host", func(t *testing.T) {
			s := newStage(t, mode, root+"/saved", fileCases(aFile))
			s.createSubjects(t)
			probe := mode.Confined(t, denyWrite(s.targets()...)...)
			for _, target := range s.targets() {
				save(t, mode, target, "saved")
			}
			s.mark()
			s.wantAllDenied(t, probe)
		})
		run("absent, then filled by the host", func(t *testing.T) {
			s := newStage(t, mode, root+"/filled", fileCases(aFile, aDirectory, nothing))
			probe := mode.Confined(t, denyWrite(s.guard())...)
			s.createSubjects(t)
			s.wantAllDenied(t, probe)
		})
		run("allowed beside an anchored path", func(t *testing.T) {
			s := newStage(t, mode, root+"/by-anchored", fileCases())
			s.createSubjects(t)
			mode.Populate(t, s.guard(), "denied/")
			s.wantAsControl(t, denyWrite(s.guard()+"/denied"), control, verdicts)
		})
		run("allowed beside a named path", func(t *testing.T) {
			s := newStage(t, mode, root+"/by-named", fileCases())
			s.createSubjects(t)
			s.wantAsControl(t, denyWrite(s.guard()+"/denied"), control, verdicts)
		})
	})
}

func TestDeniedFilesStayReadable(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		harness.Check(t, os.WriteFile(p.anchored+"/program", []byte("#!/bin/sh\necho ran\n"), 0o755))
		probe := mode.Confined(t, p.options()...)
		for _, path := range []string{p.named, p.anchored + "/file"} {
			wantEqual(t, path, probe.Must("read", path), content(t, path))
		}
		wantErrno(t, unix.ENOENT, probe, "read", p.absent)
		wantEqual(t, "output", harness.Succeed(t, mode.Run(p.options(), p.anchored+"/program")), "ran\n")
	})
}

// Only mkdir may create a missing ancestor: anything moved there brings its own grants.
func TestMissingAncestors(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, "ready/b/name", "empty/", "free/", "hollow/")
		denied := dir + "/a/b/name"
		probe := mode.Confined(t, denyWrite(denied, dir+"/hollow/name")...)
		wantDenied(t, probe, "rename", dir+"/ready", dir+"/a")
		wantDenied(t, probe, "rename", dir+"/empty", dir+"/a")
		wantDenied(t, probe, "symlink", "ready", dir+"/a")
		wantDenied(t, probe, "rename", dir+"/ready/b", dir+"/hollow")
		wantDenied(t, probe, "rmdir", dir+"/hollow")
		probe.Must("mkdir", dir+"/a")
		wantDenied(t, probe, "rename", dir+"/ready/b", dir+"/a/b")
		probe.Must("mkdir", dir+"/a/b")
		probe.Must("write", dir+"/a/b/other")
		wantDenied(t, probe, "write", denied)
		wantDenied(t, probe, "mkdir", denied)
		wantDenied(t, probe, "rename", dir+"/a", dir+"/free/a")
		wantEqual(t, "a denied name exists", exists(denied) || exists(dir+"/hollow/name"), false)
	})
}

func TestSymlinkAndTargetAreBothProtected(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		fixture := func() (dir string, attempts [][]string) {
			dir = mode.TempDir(t)
			mode.Populate(t, dir, "dotfiles/rc", "dotfiles/other", "hop -> dotfiles/rc", "home/.rc -> ../hop",
				"real/hooks/file", "home/via -> ../real", "home/dangling -> ../dotfiles/later", "home/self -> .")
			return dir, [][]string{
				{"write", dir + "/home/.rc"}, {"write", dir + "/dotfiles/rc"}, {"write", dir + "/home/self/.rc"},
				{"write", dir + "/home/via/hooks/file"}, {"write", dir + "/real/hooks/new"},
				{"write", dir + "/home/dangling"}, {"write", dir + "/dotfiles/later"},
				{"unlink", dir + "/home/self/.rc"}, {"unlink", dir + "/hop"}, {"unlink", dir + "/home/via"},
				{"unlink", dir + "/home/dangling"}, {"unlink", dir + "/dotfiles/rc"},
				{"rename", dir + "/real", dir + "/moved"}, {"rename", dir + "/dotfiles", dir + "/moved2"},
			}
		}
		_, attempts := fixture()
		control := mode.Unconfined(t)
		for _, attempt := range attempts {
			control.Must(attempt...)
		}
		dir, attempts := fixture()
		before := harness.Snapshot(t, dir)
		probe := mode.Confined(t, denyWrite(dir+"/home/.rc", dir+"/home/via/hooks", dir+"/home/dangling")...)
		for _, attempt := range attempts {
			wantDenied(t, probe, attempt...)
		}
		before.Unchanged(t)
		for _, allowed := range []string{"dotfiles/other", "dotfiles/new", "home/new", "home/via/new"} {
			probe.Must("write", dir+"/"+allowed)
		}
	})
}

func TestUnusualNames(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		var denied []string
		for _, name := range []string{"a b", "new\nline", "tab\t", `back\040slash`, "é𐀀", "co,mma", "x (deleted)", "st*r"} {
			mode.Populate(t, dir, name+"/file", name+".txt")
			denied = append(denied, dir+"/"+name, dir+"/"+name+".txt")
		}
		before := harness.Snapshot(t, denied...)
		probe := mode.Confined(t, denyWrite(denied...)...)
		for _, path := range denied {
			wantDenied(t, probe, "chmod", path, "0777")
			probe.Must("write", path+"2")
		}
		before.Unchanged(t)
	})
}

func TestHundredsOfLongPaths(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		deep := dir + strings.Repeat("/"+strings.Repeat("d", 200), 5)
		var denied, names []string
		for i := range scaled(600, 30) {
			name := strings.Repeat("n", 200) + num(i)
			denied = append(denied, deep+"/"+name)
			names = append(names, []string{name, name + "/", "./"}[i%3])
		}
		mode.Populate(t, deep, names...)
		before := harness.Snapshot(t, denied...)
		probe := mode.Confined(t, "--payload", filePayload(t, mode, denied...))
		for _, path := range denied {
			wantDenied(t, probe, "rename", path, deep+"/moved")
			wantDenied(t, probe, "write", path)
		}
		probe.Must("write", deep+"/allowed")
		before.Unchanged(t)
	})
}

// A read-only mount does not stop a FIFO from opening for writing.
func TestDeniedFIFO(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		whole, p := newFilesystem(t, "tmpfs"), newProject(t, mode)
		for denied, fifo := range map[string]string{whole: whole + "/fifo", p.anchored: p.anchored + "/fifo", p.absent: p.absent} {
			harness.Check(t, unix.Mkfifo(fifo, 0o600))
			mode.Own(t, fifo)
			wantDenied(t, mode.Confined(t, denyWrite(denied)...), "open", fifo, num(unix.O_RDWR))
			mode.Unconfined(t).Must("open", fifo, num(unix.O_RDWR))
		}
	})
}
