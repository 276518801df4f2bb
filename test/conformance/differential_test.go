package conformance

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// dice makes random operations. They never name a denied path or one of its
// ancestors as their last component, and no path or link leads out of the tree.
type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) leaf() string { return pick(d, "a", "b", "c") }

func (d dice) path() string {
	return pick(d, "", "", "", "./", "git/", "git/", "free/", "git/../", "git/hooks/../", "/proc/self/cwd/", "a/", "b/", "git/a/", "a/b/") +
		d.leaf() + pick(d, "", "", "", "", "", "", "", "", "", "/", "/.")
}

func (d dice) mode() int {
	return pick(d, 0o755, 0o755, 0o777, 0o700, 0o644, 0o555, 0o200, 0, 0o2775, 0o1777, 0o4755)
}

func (d dice) openFlags() int {
	flags := pick(d, unix.O_RDONLY, unix.O_WRONLY, unix.O_RDWR) | unix.O_NONBLOCK
	for _, flag := range []int{unix.O_CREAT, unix.O_CREAT, unix.O_EXCL, unix.O_TRUNC, unix.O_APPEND, unix.O_NOFOLLOW, unix.O_CLOEXEC} {
		if d.IntN(3) == 0 {
			flags |= flag
		}
	}
	return flags | pick(d, 0, 0, 0, 0, 0, 0, 0, 0, 0, unix.O_DIRECTORY, unix.O_TMPFILE, unix.O_PATH)
}

// operation returns its description, and a script that returns what it observed.
func (d dice) operation() (string, func(*calls) string) {
	from, to, mode, flags := str(d.path()), str(d.path()), num(d.mode()), d.openFlags()
	follow := num(pick(d, 0, unix.AT_SYMLINK_NOFOLLOW))
	if d.IntN(4) == 0 {
		use := pick(d, "write", "fchmod", "futimens")
		return fmt.Sprintf("open %s %#o %s, %s", from, flags, mode, use), func(c *calls) string {
			fd := c.keep(c.sys(unix.SYS_OPENAT, cwd, from, num(flags), mode))
			status := c.sys(unix.SYS_FCNTL, fd, num(unix.F_GETFL)) + " " + c.sys(unix.SYS_FCNTL, fd, num(unix.F_GETFD))
			switch use {
			case "write":
				c.send(fd, "data"+mode)
			case "fchmod":
				c.sys(unix.SYS_FCHMOD, fd, "0751")
			default:
				c.sys(unix.SYS_UTIMENSAT, fd, null, someTimes, "0")
			}
			return status
		}
	}
	mkdir := sys(unix.SYS_MKDIRAT, cwd, from, num(pick(d, 0o777, 0o755, d.mode())))
	unlink := sys(unix.SYS_UNLINKAT, cwd, from, num(pick(d, 0, 0, unix.AT_REMOVEDIR)))
	words := pick(d, mkdir, mkdir, unlink, unlink, unlink,
		sys(unix.SYS_RENAMEAT2, cwd, from, cwd, to, "0"),
		sys(unix.SYS_RENAMEAT2, cwd, from, cwd, to, num(pick(d, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE))),
		sys(unix.SYS_LINKAT, cwd, from, cwd, to, num(pick(d, 0, unix.AT_SYMLINK_FOLLOW))),
		sys(unix.SYS_SYMLINKAT, str(pick(d, d.leaf(), d.leaf()+"/"+d.leaf(), d.leaf()+"/", "/proc/self/cwd/git/"+d.leaf())), cwd, to),
		sys(unix.SYS_MKNODAT, cwd, from, num(pick(d, unix.S_IFIFO, unix.S_IFREG, unix.S_IFSOCK)|d.mode()), "0"),
		sys(unix.SYS_TRUNCATE, from, num(d.IntN(20)-1)),
		sys(unix.SYS_FCHMODAT, cwd, from, mode),
		sys(unix.SYS_FCHOWNAT, cwd, from, sameOwner, sameOwner, follow),
		sys(unix.SYS_UTIMENSAT, cwd, from, pick(d, someTimes, null), follow),
		sys(pick(d, unix.SYS_SETXATTR, unix.SYS_LSETXATTR), from, attribute, str(mode), num(len(mode)), num(d.IntN(3))),
		sys(unix.SYS_REMOVEXATTR, from, attribute),
		sys(unix.SYS_UMASK, num(pick(d, 0, 0o022, 0o077, 0o027))),
	)
	return fmt.Sprintf("%q", words), func(c *calls) string { return c.do(words...) }
}

func TestDifferential(t *testing.T) {
	seed := uint64(0)
	eachFilesystem(t, func(t *testing.T, mode harness.Mode, root string) {
		for range scaled(4, 1) {
			seed++
			differ(t, mode, root+"/"+fmt.Sprint(seed), seed)
		}
	})
}

func differ(t *testing.T, mode harness.Mode, root string, seed uint64) {
	inside, outside := root+"/inside", root+"/outside"
	for _, dir := range []string{inside, outside} {
		mode.Populate(t, dir, "git/config", "git/hooks/file", "free/rc", ".rc -> free/rc", "a/", "b")
	}
	denied := []string{inside + "/.env", inside + "/git/config", inside + "/git/hooks"}
	if seed%2 == 0 { // Otherwise free is a granted sibling.
		denied = append(denied, inside+"/.rc")
	}
	before := harness.Snapshot(t, denied...)
	probe, control := mode.Confined(t, denyWrite(denied...)...), mode.Unconfined(t)
	control.Must("dropcaps")
	probe.Must("chdir", inside)
	control.Must("chdir", outside)
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	for step := range scaled(500, 150) {
		name, script := d.operation()
		observe := func(session *harness.Session) (seen string) {
			errno := try(session, func(c *calls) { seen = script(c) })
			return verdict(errno) + " " + seen
		}
		if got, want := observe(probe), observe(control); got != want {
			t.Errorf("seed %d, step %d: %s: %s, unconfined %s", seed, step, name, got, want)
			return
		}
		if step%25 == 0 {
			wantDenied(t, probe, "rename", d.path(), pick(d, denied...))
			wantDenied(t, probe, "write", pick(d, denied...))
		}
	}
	if differences := compareTrees(t, outside, inside); len(differences) > 0 {
		t.Errorf("seed %d: the trees differ:\n%s", seed, strings.Join(differences, "\n"))
	}
	before.Unchanged(t)
	probe.End()
	control.End()
}
