package files

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree is a scope over a directory in which rw, ro and wo are roots.
type tree struct {
	Scope
	top string
}

// newTree makes entries: "file", "directory/", "symlink -> target" or "link => file".
// A file holds its own name.
func newTree(t *testing.T, entries ...string) tree {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for _, entry := range append([]string{"rw/", "ro/", "wo/", "out/secret"}, entries...) {
		name, target, symlink := strings.Cut(entry, " -> ")
		name, original, link := strings.Cut(name, " => ")
		must(t, os.MkdirAll(filepath.Dir(top+"/"+name), 0o755))
		switch {
		case symlink:
			must(t, os.Symlink(strings.Replace(target, "TOP", top, 1), top+"/"+name))
		case link:
			must(t, os.Link(top+"/"+original, top+"/"+name))
		case !strings.HasSuffix(name, "/"):
			must(t, os.WriteFile(top+"/"+name, []byte(name), 0o644))
		}
	}
	return tree{Scope{Authority: authority.Authority{Policy: &policy.Policy{
		Read: []string{top + "/rw", top + "/ro"}, Write: []string{top + "/rw", top + "/wo"},
		FileActions: strings.Fields("read list stat hash write patch mkdir copy move remove remove_recursive chmod chown"),
	}}}, top}
}

// do performs "ACTION PATH [PATH]", and returns what a read gave.
func (tr tree) do(line string) (text string, err error) {
	words := strings.Fields(line)
	name, other := tr.top+"/"+words[1], tr.top+"/"+words[len(words)-1]
	switch words[0] {
	case "read":
		content, err := tr.Read(api.Path{Path: name})
		return string(content.Content), err
	case "list":
		entries, err := tr.List(api.Path{Path: name})
		for _, e := range entries {
			text += e.Name + ":" + e.Type + " "
		}
		return strings.TrimSpace(text), err
	case "stat":
		entry, err := tr.Stat(api.Path{Path: name})
		return entry.Type + " " + entry.Mode, err
	case "hash":
		digest, err := tr.Hash(api.Path{Path: name})
		return digest.SHA256, err
	case "write":
		_, err = tr.Write(api.Write{Path: name, Content: []byte("new")})
	case "patch":
		_, err = tr.Patch(api.Patch{Path: name, Old: words[2], New: "X"})
	case "mkdir":
		_, err = tr.Mkdir(api.Path{Path: name})
	case "copy":
		_, err = tr.Copy(api.Transfer{From: name, To: other})
	case "move":
		_, err = tr.Move(api.Transfer{From: name, To: other})
	case "remove", "remove_recursive":
		_, err = tr.Remove(api.Remove{Path: name, Recursive: words[0] != "remove"})
	case "chmod":
		_, err = tr.Chmod(api.Chmod{Path: name, Mode: words[2]})
	case "chown":
		_, err = tr.Chown(api.Chown{Path: name, Owner: fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())})
	default:
		panic(line)
	}
	return "", err
}

// allow performs lines, each with "= RESULT" if it has one.
func (tr tree) allow(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		line, want, _ := strings.Cut(line, " = ")
		if got, err := tr.do(line); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", line, got, err, want)
		}
	}
}

// refuse checks that each line fails with why in its error, and changes nothing.
func (tr tree) refuse(t *testing.T, why string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		before := tr.snapshot(t)
		if _, err := tr.do(line); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: got %v, want %q", line, err, why)
		}
		if after := tr.snapshot(t); !slices.Equal(before, after) {
			t.Errorf("%s changed the tree:\n%v\n%v", line, before, after)
		}
	}
}

func (tr tree) snapshot(t *testing.T) (state []string) {
	must(t, filepath.Walk(tr.top, func(name string, info fs.FileInfo, err error) error {
		if err == nil {
			state = append(state, fmt.Sprint(name, info.Mode(), info.Size(), info.Sys().(*syscall.Stat_t).Ino))
		}
		return err
	}))
	return state
}

func TestEveryAction(t *testing.T) {
	tr := newTree(t, "ro/a", "rw/d/f", "rw/rel -> d", "rw/abs -> TOP/rw/d/f")
	tr.allow(t,
		"read ro/a = ro/a", "list rw = abs:symlink d:directory rel:symlink", "list rw/rel = f:file", "stat rw/rel = symlink 0777",
		"write rw/n", "hash rw/n = 11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437",
		"chmod rw/n 750", "patch rw/n e", "read rw/n = nXw", "stat rw/n = file 0750", "chown rw/n",
		"read rw/rel/f = rw/d/f", "write rw/abs", "read rw/d/f = new", "stat rw/abs = symlink 0777",
		"mkdir rw/x/y/z", "mkdir rw/x/y", "mkdir rw", "copy ro/a rw/x/y/a", "move rw/x rw/é", "read rw/é/y/a = ro/a",
		"move rw/n wo/n", "move wo/n wo/m", "remove wo/m", "remove rw/é/y/z", "remove_recursive rw/é", "remove rw/rel",
		"list rw = abs:symlink d:directory")
	tr.refuse(t, "no such file", "read rw/none", "write rw/none/f", "remove rw/none", "stat rw/none", "move rw/none rw/b")
	tr.refuse(t, "not empty", "remove rw/d")
	tr.refuse(t, "file exists", "move rw/d/f rw/abs", "mkdir rw/d/f")
	tr.refuse(t, "does not occur", "patch rw/d/f q")
	tr.refuse(t, "octal number", "chmod rw/d/f 4755")
	must(t, unix.Mkfifo(tr.top+"/rw/fifo", 0o644))
	tr.refuse(t, "not a regular file", "read rw/fifo", "write rw/fifo", "read rw/d", "write rw/d", "copy rw/d rw/e")
	must(t, os.WriteFile(tr.top+"/rw/twice", []byte("aaa"), 0o644))
	tr.refuse(t, "more than once", "patch rw/twice aa")
}

func TestEachActionNeedsItsEntry(t *testing.T) {
	for _, line := range []string{"read rw/f", "list rw", "stat rw/f", "hash rw/f", "write rw/f", "patch rw/f f", "mkdir rw/d",
		"copy rw/f rw/g", "move rw/f rw/g", "remove rw/f", "remove_recursive rw/f", "chmod rw/f 600", "chown rw/f"} {
		tr := newTree(t, "rw/f")
		p, action := tr.Authority.Policy, strings.Fields(line)[0]
		p.FileActions = slices.DeleteFunc(p.FileActions, func(a string) bool { return a == action })
		tr.refuse(t, "filesystem.actions does not list "+action, line)
		p.FileActions = []string{action}
		if _, err := tr.do(line); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestRootsHold(t *testing.T) {
	tr := newTree(t, "ro/a", "wo/b", "rw/f", "rw/in/nested/", "rw/up -> ../out", "rw/abs -> TOP/out", "rw/file -> ../out/secret",
		"rw/dangling -> ../out/new", "rw/toro -> ../ro/a", "rw/loop -> loop", "rw/self -> .")
	tr.Authority.Policy.Read = append(tr.Authority.Policy.Read, tr.top+"/rw/in/nested")
	tr.refuse(t, "filesystem.read", "read out/secret", "read wo/b", "list .", "patch wo/b b", "copy wo/b rw/c", "move wo/b rw/c")
	tr.refuse(t, "filesystem.write", "write ro/a", "mkdir rwx", "copy rw/f out/c", "move ro/a rw/c", "move rw/f ro/c", "chmod ro/a 777")
	tr.refuse(t, `".."`, "read rw/../out/secret")
	tr.refuse(t, "through a symlink", "read rw/up/secret", "read rw/abs/secret", "read rw/file", "list rw/up", "write rw/file",
		"write rw/dangling", "write rw/toro", "mkdir rw/up/d", "remove rw/up/secret", "chmod rw/file 777", "move rw/f rw/up/f")
	tr.refuse(t, "too many levels", "read rw/loop")
	tr.refuse(t, "roots cannot themselves", "remove_recursive rw", "remove wo", "move wo rw/x", "chmod rw 777", "chmod rw/self 777",
		"remove rw/in/nested", "move rw/in rw/x", "remove_recursive rw/self/in")

	tr.Authority.Policy.Read = []string{tr.top + "/wo/public"}
	tr.allow(t, "mkdir wo/public")
	tr.refuse(t, "filesystem.read", "move wo/b wo/public/b")
}

func TestRootMustBeARealDirectory(t *testing.T) {
	tr := newTree(t, "link -> out", "file")
	for name, want := range map[string]error{"rw": nil, "absent/deeper": nil, "link": errSymlink, "link/absent": errSymlink, "file": errNotDirectory, "file/x": errNotDirectory} {
		if err := CheckRoot(tr.top + "/" + name); err != want {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
	roots := []string{tr.top + "/link", tr.top + "/link/sub", tr.top + "/absent/deeper"}
	tr.Authority.Policy.Read, tr.Authority.Policy.Write = roots, roots[1:]
	tr.refuse(t, "symlink", "read link/secret", "mkdir link/sub")
	tr.allow(t, "mkdir absent/deeper/d", "list absent/deeper = d:directory")
}

func TestProtectedFiles(t *testing.T) {
	tr := newTree(t, "rw/.env", "rw/d/.env.prod", "rw/.env.example", "rw/f", "rw/linked => out/secret", "rw/alias -> .env",
		"rw/e/.env -> ../f", "rw/venv/.env/python")
	tr.refuse(t, "protected file", "read rw/.env", "hash rw/d/.env.prod", "read rw/linked", "read rw/alias", "read rw/e/.env",
		"write rw/.env", "write rw/.env.new", "write rw/linked", "patch rw/.env e", "copy rw/.env rw/c", "copy rw/f rw/.env.x",
		"move rw/.env rw/c", "move rw/f rw/.env.x", "move rw/d rw/c", "remove rw/.env", "remove_recursive rw/d", "chmod rw/linked 777")
	tr.allow(t, "read rw/.env.example = rw/.env.example", "stat rw/.env = file 0644", "read rw/venv/.env/python = rw/venv/.env/python")

	found, err := Protected([]string{tr.top + "/rw", tr.top + "/absent"})
	slices.Sort(found)
	if got := strings.ReplaceAll(strings.Join(found, " "), tr.top+"/rw/", ""); err != nil || got != ".env d/.env.prod e/.env linked" {
		t.Errorf("found %s, %v", got, err)
	}

	tr.Authority.Grants = []api.Grant{{Ask: api.Ask{File: tr.top + "/rw/.env", Access: "read"}}}
	tr.allow(t, "read rw/.env = rw/.env")
	tr.refuse(t, "protected file", "write rw/.env", "read rw/d/.env.prod")
	tr.Authority.Grants[0].Access = "work"
	tr.allow(t, "write rw/.env", "read rw/.env = new")
}

func TestReservedPaths(t *testing.T) {
	tr := newTree(t, "rw/etc/real/policy", "rw/etc/hop -> real", "rw/etc/now -> hop", "rw/state/db", "rw/alias -> state", "rw/f")
	tr.Reserved = []string{tr.top + "/rw/etc/now/policy", tr.top + "/rw/state", tr.top + "/rw/run/absent.sock"}
	tr.refuse(t, "reserved path", "read rw/etc/real/policy", "write rw/etc/now/policy", "copy rw/state/db rw/c", "list rw/state",
		"read rw/alias/db", "write rw/state/new", "mkdir rw/state/d", "remove rw/etc/hop", "remove rw/etc/now", "move rw/etc rw/x",
		"move rw/etc/real rw/x", "remove_recursive rw/etc", "chmod rw/etc 777", "chown rw/etc/real", "mkdir rw/run", "move rw/f rw/run")
	tr.allow(t, "write rw/etc/real/other", "remove rw/alias")

	must(t, os.Link(tr.top+"/rw/etc/real/policy", tr.top+"/rw/link"))
	tr.Authority.Grants = []api.Grant{{Ask: api.Ask{File: tr.top + "/rw/link", Access: "work"}}}
	tr.refuse(t, "reserved path", "read rw/link", "chmod rw/link 666")

	tr.Authority.Policy.Read = []string{"/"}
	if _, err := tr.Read(api.Path{Path: "/proc/self/environ"}); err == nil || api.ErrorOf(err).Code != api.Denied {
		t.Errorf("procfs: %v", err)
	}
	if content, err := tr.Read(api.Path{Path: tr.top + "/rw/f"}); err != nil || string(content.Content) != "rw/f" {
		t.Errorf("under the root /: %q, %v", content.Content, err)
	}
}

func TestCheckReserved(t *testing.T) {
	tr := newTree(t, "etc/policy")
	reserved := []string{tr.top + "/etc/policy"}
	must(t, os.Chmod(tr.top, 0o755))
	must(t, CheckReserved(reserved, []uint32{54321}))
	if CheckReserved(reserved, []uint32{uint32(os.Getuid())}) == nil {
		t.Error("accepted a file that an agent owns")
	}
	must(t, os.Chmod(tr.top+"/etc", 0o777))
	if CheckReserved(reserved, nil) == nil {
		t.Error("accepted a directory that anyone can write")
	}
}

func TestSetIDBitsNeverCarryOver(t *testing.T) {
	tr := newTree(t, "rw/tool")
	must(t, unix.Chmod(tr.top+"/rw/tool", 0o6755))
	tr.allow(t, "copy rw/tool rw/copy", "stat rw/copy = file 0755", "write rw/tool", "stat rw/tool = file 0755")
}

func TestSizeLimit(t *testing.T) {
	tr := newTree(t)
	name, content := tr.top+"/rw/big", bytes.Repeat([]byte("x"), api.MaxContent+1)
	if _, err := tr.Write(api.Write{Path: name, Content: content}); err == nil || api.ErrorOf(err).Code != api.TooLarge {
		t.Errorf("write past the limit: %v", err)
	}
	tr.allow(t, "list rw")
	_, err := tr.Write(api.Write{Path: name, Content: content[1:]})
	must(t, err)
	if got, err := tr.do("read rw/big"); err != nil || len(got) != api.MaxContent {
		t.Errorf("read at the limit: %d bytes, %v", len(got), err)
	}
	must(t, os.Truncate(name, api.MaxContent+1))
	tr.refuse(t, "limit of 8 MiB", "read rw/big")
	must(t, os.Truncate(name, api.MaxCopy+1))
	tr.refuse(t, "limit of 512 MiB", "copy rw/big rw/c", "hash rw/big")
}

func TestConcurrentRenamesLeakNothing(t *testing.T) {
	tr := newTree(t, "rw/d/secret", "rw/e -> ../out", "rw/f", "rw/g -> .env", "rw/.env")
	for range 2 {
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range 3000 {
				_ = unix.Renameat2(unix.AT_FDCWD, tr.top+"/rw/d", unix.AT_FDCWD, tr.top+"/rw/e", unix.RENAME_EXCHANGE)
				_ = unix.Renameat2(unix.AT_FDCWD, tr.top+"/rw/f", unix.AT_FDCWD, tr.top+"/rw/g", unix.RENAME_EXCHANGE)
			}
		}()
		for range 300 {
			for _, name := range []string{"rw/d/secret", "rw/f"} {
				if got, err := tr.do("read " + name); err == nil && got != name {
					t.Errorf("%s gave %q", name, got)
				}
			}
		}
		<-done
	}
	tr.allow(t, "read rw/f = rw/f")
}

func TestConcurrentChangesAllTakeEffect(t *testing.T) {
	tr := newTree(t)
	must(t, os.WriteFile(tr.top+"/rw/f", []byte("abcdefgh"), 0o644))
	var requests sync.WaitGroup
	for _, letter := range "abcdefgh" {
		requests.Go(func() { tr.allow(t, "mkdir rw/x/y/"+string(letter), "patch rw/f "+string(letter)) })
	}
	requests.Wait()
	tr.allow(t, "read rw/f = XXXXXXXX")
}

func TestSearchIsBounded(t *testing.T) {
	tr := newTree(t, "rw/"+strings.Repeat("d/", maxDepth+1))
	for i := range 500 {
		must(t, os.WriteFile(fmt.Sprint(tr.top, "/ro/", i), nil, 0o644))
	}
	// The count runs across roots.
	roots := slices.Repeat([]string{tr.top + "/ro"}, MaxEntries/500)
	_, err := Protected(roots)
	must(t, err)
	for _, roots := range [][]string{append(roots, tr.top+"/out"), {tr.top + "/rw"}} {
		if _, err := Protected(roots); err == nil || api.ErrorOf(err).Code != api.TooLarge {
			t.Errorf("got %v", err)
		}
	}
}

// A moved file could land under another's grant, or slip past a job's search.
func TestHardLinkedFileDoesNotMoveWithItsDirectory(t *testing.T) {
	tr := newTree(t, "rw/d/linked => out/secret")
	tr.Authority.Grants = []api.Grant{{Ask: api.Ask{File: tr.top + "/rw/harmless/linked", Access: "read"}}}
	tr.refuse(t, "protected file", "move rw/d rw/harmless")
	tr.allow(t, "remove_recursive rw/d")
}

func TestReplacedFileKeepsItsACL(t *testing.T) {
	// The owner and uid 12345 may read and write; the file's group may not.
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x06\x00\x39\x30\x00\x00" +
		"\x04\x00\x00\x00\xff\xff\xff\xff" + "\x10\x00\x06\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	tr := newTree(t, "rw/shared", "rw/d/private")
	err := unix.Setxattr(tr.top+"/rw/shared", "system.posix_acl_access", []byte(acl), 0)
	if err == unix.EOPNOTSUPP {
		t.Skip("the temporary directory has no ACLs")
	}
	must(t, err)
	must(t, unix.Setxattr(tr.top+"/rw/d", "system.posix_acl_default", []byte(acl), 0))
	tr.allow(t, "write rw/shared", "patch rw/d/private private")
	for name, want := range map[string]string{"/rw/shared": acl, "/rw/d/private": ""} {
		got := make([]byte, 256)
		if n, _ := unix.Getxattr(tr.top+name, "system.posix_acl_access", got); string(got[:max(n, 0)]) != want {
			t.Errorf("%s has the ACL %q, want %q", name, got[:max(n, 0)], want)
		}
	}
}

// A job may rename root's directory into place while mkdir makes that name.
func TestMkdirGivesAwayNoOtherDirectory(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory to another user")
	}
	tr := newTree(t, "rw/locked/secret")
	must(t, os.Chown(tr.top+"/rw", 54321, 54321))
	locked, err := os.Open(tr.top + "/rw/locked")
	must(t, err)
	defer func() { _ = locked.Close() }()
	var stop atomic.Bool
	var job sync.WaitGroup
	job.Go(func() {
		for !stop.Load() {
			_ = unix.Rename(tr.top+"/rw/locked", tr.top+"/rw/new")
			_ = unix.Rename(tr.top+"/rw/new", tr.top+"/rw/locked")
		}
	})
	for range 200 {
		_, _ = tr.do("mkdir rw/new")
	}
	stop.Store(true)
	job.Wait()
	var st unix.Stat_t
	if must(t, unix.Fstat(int(locked.Fd()), &st)); st.Uid != 0 {
		t.Errorf("it now belongs to uid %d", st.Uid)
	}
}
