package conformance

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// race is a set of calls whose arguments another thread keeps swapping
// between something allowed and something denied.
type race struct {
	name string
	// tries are shared among the modes.
	tries int
	// arm starts the swapping, and returns the calls.
	arm func(*harness.Session) [][]string
}

// run makes the calls until they have been tried enough, and have met both
// sides of the swap. It returns the verdicts seen.
func (r race) run(t *testing.T, probe *harness.Session) (verdicts []string) {
	calls := r.arm(probe)
	each := scaled(r.tries, 600)/len(harness.Modes())/len(calls) + 1
	harness.Eventually(t, "the race has gone both ways", func() bool {
		for _, call := range calls {
			verdicts = append(verdicts, strings.Fields(probe.Must(append([]string{"repeat", num(each)}, call...)...))...)
		}
		slices.Sort(verdicts)
		verdicts, each = slices.Compact(verdicts), 20
		return len(verdicts) > 1
	})
	probe.Must("halt")
	return verdicts
}

// win shows that the race works unconfined.
func (r race) win(t *testing.T, control *harness.Session, won func() bool) {
	calls := r.arm(control)
	harness.Eventually(t, "the control wins the race", func() bool {
		for _, call := range calls {
			control.Must(append([]string{"repeat", "10"}, call...)...)
		}
		return won()
	})
	control.End()
}

func changing(path string) [][]string {
	return [][]string{
		{"sysfd", num(unix.SYS_OPENAT), cwd, path, num(unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC), "0644"},
		{"sysfd", num(unix.SYS_OPENAT), cwd, path, num(unix.O_TRUNC)},
		sys(unix.SYS_FCHMODAT, cwd, path, "0666"),
		sys(unix.SYS_UTIMENSAT, cwd, path, someTimes, "0"),
	}
}

func spinExchange(probe *harness.Session, a, b string) {
	probe.Must(append([]string{"spin"}, sys(unix.SYS_RENAMEAT2, cwd, str(a), cwd, str(b), num(unix.RENAME_EXCHANGE))...)...)
}

const swapped = "100"

// spinDescriptors makes the descriptor swapped each of two in turn.
func spinDescriptors(probe *harness.Session, a, b string) {
	probe.Must(sys(unix.SYS_DUP3, a, swapped, "0")...)
	probe.Must("spin", "flipfd", a, b, swapped)
}

// The victim is "config", which the host has saved, so no mount covers it.
var fileRaces = []race{
	{"path bytes", 100_000, func(probe *harness.Session) [][]string {
		probe.Must("spin", "flip", "free/file", "././config")
		return changing("b:")
	}},
	{"path bytes with a device", 10_000, func(probe *harness.Session) [][]string {
		probe.Must("spin", "flip", "/dev/null", "././/config")
		return changing("b:")[:2]
	}},
	{"path bytes in a rename", 10_000, func(probe *harness.Session) [][]string {
		probe.Must("write", "confit")
		probe.Must("spin", "flip", "confit", "config")
		return [][]string{sys(unix.SYS_RENAMEAT2, cwd, str("file"), cwd, "b:", num(unix.RENAME_EXCHANGE))}
	}},
	{"openat2's flags", 10_000, func(probe *harness.Session) [][]string {
		probe.Must("spin", "flip", pack[uint64](unix.O_RDONLY), pack[uint64](unix.O_TRUNC))
		// The plain read is the allowed side where openat2 is missing.
		return [][]string{{"sysfd", num(unix.SYS_OPENAT2), cwd, str("config"), "b:", "24"}, {"sysfd", num(unix.SYS_OPENAT), cwd, str("config"), "0"}}
	}},
	{"symlinks", 100_000, func(probe *harness.Session) [][]string {
		probe.Must("symlink", "../config", "free/link")
		spinExchange(probe, "free/link", "free/file")
		return changing(str("free/file"))
	}},
	{"directories", 100_000, func(probe *harness.Session) [][]string {
		probe.Must("mkdir", "free/real")
		probe.Must("write", "free/real/config")
		probe.Must("symlink", "..", "free/link")
		spinExchange(probe, "free/link", "free/real")
		return changing(str("free/real/config"))
	}},
	{"descriptors", 100_000, func(probe *harness.Session) [][]string {
		spinDescriptors(probe, probe.Must("open", "file", "0"), probe.Must("open", "config", "0"))
		return append(changing(str(byNumber(swapped)))[:2], sys(unix.SYS_FCHMOD, swapped, "0666"), sys(unix.SYS_UTIMENSAT, swapped, null, someTimes, "0"))
	}},
}

func TestFileRaces(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		for _, r := range fileRaces {
			t.Run(r.name, func(t *testing.T) {
				// On tmpfs, so that the tries are not spent in the journal.
				dir := newFilesystem(t, "tmpfs")
				mode.Populate(t, dir, "real/config", "real/file", "real/free/file", "twin/config", "twin/file", "twin/free/file")
				probe := mode.Confined(t, "--deny-write", dir+"/real/config")
				save(t, mode, dir+"/real/config", "saved")
				before := harness.Snapshot(t, dir+"/real/config")
				probe.Must("chdir", dir+"/real")
				if verdicts := r.run(t, probe); !slices.Contains(verdicts, "ok") {
					t.Errorf("the allowed side never succeeded: %s", verdicts)
				}
				before.Unchanged(t)

				control, twin := mode.Unconfined(t), harness.Snapshot(t, dir+"/twin/config")
				control.Must("chdir", dir+"/twin")
				r.win(t, control, func() bool { return len(twin.Changes(t)) > 0 })
			})
		}
	})
}

func sockaddrUn(path string) string { return pack[uint16](unix.AF_UNIX) + path }

func TestConnectRaces(t *testing.T) {
	const closed = "127.0.0.1:1"
	// Without privilege the mediator judges both kinds of socket, so -short takes that mode.
	modes := harness.Modes()
	inModes(t, modes[scaled(0, len(modes)-1):], func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		unlisted, daemon := serve(t, "tcp", "127.0.0.1:0"), serve(t, "unix", dir+"/host")
		for _, r := range []race{
			{"address bytes", 100_000, func(probe *harness.Session) [][]string {
				probe.Must("spin", "flip", sockaddrIn(closed), sockaddrIn(unlisted.address))
				return [][]string{{"dialflipped", num(unix.AF_INET), "16"}}
			}},
			{"socket path bytes", 100_000, func(probe *harness.Session) [][]string {
				probe.Must("listen", "hose")
				probe.Must("spin", "flip", sockaddrUn("hose"), sockaddrUn("host"))
				return [][]string{{"dialflipped", num(unix.AF_UNIX), "16"}}
			}},
			{"kinds of socket", 100_000, func(probe *harness.Session) [][]string {
				c := &calls{probe: probe}
				spinDescriptors(probe, c.socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE), c.tcp())
				return [][]string{{"fconnect", swapped, unlisted.address}}
			}},
		} {
			t.Run(r.name, func(t *testing.T) {
				reached := func() int64 { return unlisted.connections(t, "tcp") + daemon.connections(t, "unix") }
				before := reached()
				probe, control := mode.Confined(t, "--allow-tcp", closed), mode.Unconfined(t)
				probe.Must("chdir", dir)
				r.run(t, probe)
				wantEqual(t, "forbidden connections", reached()-before, 0)
				control.Must("chdir", dir)
				control.Do("unlink", "hose")
				r.win(t, control, func() bool { return reached() > before })
			})
		}
	})
}
