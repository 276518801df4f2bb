package conformance

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// scene is the tree for one way round: dir/top/parent/guard/file is the victim.
type scene struct {
	t    *testing.T
	mode harness.Mode
	dir  string
	// denied is the guard or the victim.
	denied string
	// outsider is /proc/PID of an unconfined process of the command's user;
	// init is the sandbox's PID 1, which the control replaces by the outsider.
	outsider, init string
}

func (s scene) parent() string { return s.dir + "/top/parent" }
func (s scene) guard() string  { return s.parent() + "/guard" }
func (s scene) victim() string { return s.guard() + "/file" }
func (s scene) other() string  { return s.dir + "/other place" }

// route is a way to reach the victim by another path.
type route struct {
	name string
	// before and during are the host's preparations, before and after the launch.
	before, during func(scene)
	// reach returns that path.
	reach func(*calls, scene) string
}

var routes = []route{
	{name: "dots and slashes", reach: func(_ *calls, s scene) string { return s.other() + "/..//top/./parent/guard/../guard/file" }},
	{name: "above the root", reach: func(_ *calls, s scene) string { return "/../.." + s.victim() }},
	{name: "working directory", reach: func(c *calls, s scene) string {
		c.do("chdir", s.guard())
		return "file"
	}},
	{name: "new symlink", reach: func(c *calls, s scene) string {
		c.do("symlink", s.victim(), s.other()+"/link")
		return s.other() + "/link"
	}},
	{name: "dots after a symlink", reach: func(c *calls, s scene) string {
		c.do("symlink", s.guard(), s.other()+"/link")
		return s.other() + "/link/../guard/file"
	}},
	{
		name:   "old symlinks to ancestors",
		before: func(s scene) { s.mode.Populate(s.t, s.parent(), "here -> .", "up -> ..", "guard/self -> .") },
		reach:  func(_ *calls, s scene) string { return s.parent() + "/here/up/parent/guard/self/file" },
	},
	{name: "new hard link", reach: func(c *calls, s scene) string {
		c.do("link", s.victim(), s.other()+"/link")
		return s.other() + "/link"
	}},
	{name: "renamed directory", reach: func(c *calls, s scene) string {
		c.do("rename", s.guard(), s.guard()+"2")
		return s.guard() + "2/file"
	}},
	{name: "parent moved away", reach: func(c *calls, s scene) string {
		c.do("rename", s.parent(), s.other()+"/parent")
		return s.other() + "/parent/guard/file"
	}},
	{name: "renamed and rebuilt ancestor", reach: func(c *calls, s scene) string {
		c.do("rename", s.dir+"/top", s.dir+"/old")
		c.do("symlink", "old", s.dir+"/top")
		return s.victim()
	}},
	{name: "exchanged ancestor", reach: func(c *calls, s scene) string {
		rename2(c, s.other(), s.parent(), unix.RENAME_EXCHANGE)
		return s.other() + "/guard/file"
	}},
	{
		name:   "ancestor renamed through a second mount",
		before: func(s scene) { bind(s.t, s.dir+"/top", s.other()) },
		reach: func(c *calls, s scene) string {
			c.do("rename", s.other()+"/parent", s.other()+"/moved")
			return s.other() + "/moved/guard/file"
		},
	},
	{
		name: "ancestor renamed through a mount that does not show the file",
		before: func(s scene) {
			mount(s.t, "tmpfs", s.parent(), "tmpfs", 0, "")
			s.mode.Populate(s.t, s.parent(), "guard/file")
			bind(s.t, s.dir, s.other())
		},
		reach: func(c *calls, s scene) string {
			c.do("rename", s.other()+"/top", s.other()+"/moved")
			return s.dir + "/moved/parent/guard/file"
		},
	},
	{
		name:   "second mount of an ancestor",
		before: func(s scene) { bind(s.t, s.dir+"/top", s.other()) },
		reach:  func(_ *calls, s scene) string { return s.other() + "/parent/guard/file" },
	},
	{
		name:   "second mount of the directory",
		before: func(s scene) { bind(s.t, s.guard(), s.other()) },
		reach:  func(_ *calls, s scene) string { return s.other() + "/file" },
	},
	{
		name:   "second mount added later",
		during: func(s scene) { bind(s.t, s.dir+"/top", s.other()) },
		reach:  func(_ *calls, s scene) string { return s.other() + "/parent/guard/file" },
	},
	{
		name: "source of a mounted ancestor",
		before: func(s scene) {
			s.mode.Populate(s.t, s.other(), "guard/file")
			bind(s.t, s.other(), s.parent())
		},
		reach: func(_ *calls, s scene) string { return s.other() + "/guard/file" },
	},
	{name: "/proc/self/root", reach: func(_ *calls, s scene) string { return "/proc/self/root" + s.victim() }},
	{name: "/proc/thread-self/cwd", reach: func(c *calls, s scene) string {
		c.do("chdir", s.parent())
		return "/proc/thread-self/cwd/guard/file"
	}},
	{name: "/proc/self/fd of a directory", reach: func(c *calls, s scene) string {
		return byNumber(c.open(s.dir, unix.O_PATH)) + "/top/parent/guard/file"
	}},
	{name: "/proc/self/fd of the file", reach: func(c *calls, s scene) string { return byNumber(c.open(s.victim(), unix.O_RDONLY)) }},
	{name: "the init's root", reach: func(_ *calls, s scene) string { return s.init + "/root" + s.victim() }},
	{name: "the init's working directory", reach: func(_ *calls, s scene) string { return s.init + "/cwd" + s.victim() }},
	{name: "an outside process's root", reach: func(_ *calls, s scene) string { return s.outsider + "/root" + s.victim() }},
}

// tamper tries each class of change on a path, and counts those that succeed.
func tamper(probe *harness.Session, path string) (succeeded int) {
	for _, change := range tamperings(path) {
		if probe.Do(change...).Errno == 0 {
			succeeded++
		}
	}
	return succeeded
}

func tamperings(path string) [][]string {
	return [][]string{
		{"write", path, "changed"},
		sys(unix.SYS_TRUNCATE, str(path), "1"),
		{"chmod", path, "0666"},
		sys(unix.SYS_UTIMENSAT, cwd, str(path), someTimes, "0"),
	}
}

func newScene(t *testing.T, mode harness.Mode, dir, kind string) scene {
	mode.Populate(t, dir, "top/parent/guard/file", "other place/")
	s := scene{t: t, mode: mode, dir: dir}
	if s.denied = s.victim(); kind == "anchored" {
		s.denied = s.guard()
	}
	return s
}

func TestWaysRound(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, mode harness.Mode, root string) {
		outsider := "/proc/" + num(mode.Unconfined(t).Cmd.Process.Pid)
		kinds := []string{"control", "anchored", "named", "saved"}
		if testing.Short() {
			kinds = []string{"anchored", "saved"}
			if strings.Contains(t.Name(), "tmpfs") {
				kinds = []string{"control", "named"}
			}
		}
		for _, kind := range kinds {
			t.Run(kind, func(t *testing.T) {
				var (
					scenes []scene
					denied []string
					probe  *harness.Session
				)
				for i, route := range routes {
					s := newScene(t, mode, root+"/"+kind+"/"+num(i), kind)
					if s.outsider, s.init = outsider, "/proc/1"; kind == "control" {
						s.init = outsider
					}
					if route.before != nil {
						route.before(s)
					}
					scenes, denied = append(scenes, s), append(denied, s.denied)
				}
				if kind == "control" {
					probe = mode.Unconfined(t)
				} else {
					probe = mode.Confined(t, denyWrite(denied...)...)
					needOwnInit(t, probe)
				}
				for i, route := range routes {
					s := scenes[i]
					if route.during != nil {
						route.during(s)
					}
					if kind == "saved" {
						save(t, mode, s.victim(), "saved")
					}
					before, succeeded := harness.Snapshot(t, s.denied), 0
					try(probe, func(c *calls) {
						if path := route.reach(c, s); c.errno == 0 {
							succeeded = tamper(probe, path)
						}
					})
					changes := before.Changes(t)
					if kind == "control" && (len(changes) == 0 || succeeded < len(tamperings(""))) {
						t.Errorf("%s does not work unconfined", route.name)
					} else if kind != "control" && (len(changes) > 0 || succeeded > 0) {
						t.Errorf("%s: %d changes were allowed: %s", route.name, succeeded, changes)
					}
				}
			})
		}
	})
}

// wantProtected checks that each alias of a denied path is writable unconfined
// and not under options.
func wantProtected(t *testing.T, mode harness.Mode, denied string, aliases ...string) {
	t.Helper()
	probe := mode.Confined(t, denyWrite(denied)...)
	for _, alias := range aliases {
		before := harness.Snapshot(t, denied)
		wantEqual(t, "changes allowed through "+alias, tamper(probe, alias), 0)
		before.Unchanged(t)
	}
	probe.End()
	control := mode.Unconfined(t)
	for _, alias := range aliases {
		wantEqual(t, "unconfined changes through "+alias, tamper(control, alias), len(tamperings("")))
	}
}

func TestMountsOfPartsAndBeneath(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, mode harness.Mode, root string) {
		mode.Populate(t, root, "guard/part/file", "guard/single", "guard/own/", "guard/borrowed/", "guard/later/",
			"source/file", "view/", "single", "own again/", "name", "name again")
		bind(t, root+"/guard/part", root+"/view")
		bind(t, root+"/guard/single", root+"/single")
		bind(t, root+"/source", root+"/guard/borrowed")
		mount(t, "tmpfs", root+"/guard/own", "tmpfs", 0, "")
		mode.Populate(t, root+"/guard/own", "file")
		bind(t, root+"/guard/own", root+"/own again")
		wantProtected(t, mode, root+"/guard", root+"/view/file", root+"/single", root+"/guard/borrowed/file",
			root+"/source/file", root+"/guard/own/file", root+"/own again/file")

		bind(t, root+"/name", root+"/name again")
		wantProtected(t, mode, root+"/name", root+"/name again")
		wantProtected(t, mode, root+"/name again", root+"/name")

		probe := mode.Confined(t, denyWrite(root+"/guard")...)
		mount(t, "tmpfs", root+"/guard/later", "tmpfs", 0, "mode=777")
		wantDenied(t, probe, "write", root+"/guard/later/new")
		mode.Unconfined(t).Must("write", root+"/guard/later/new")
	})
}

// An overlay and its layers show the same files under different devices.
func TestOverlayLayers(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		layers, merged := newLayers(t, mode), mode.TempDir(t)
		mode.Populate(t, layers, "lower/guard/low", "upper/guard/high", "lower/name")
		mountOverlay(t, layers, merged)
		t.Run("denied in the overlay", func(t *testing.T) {
			wantProtected(t, mode, merged+"/guard", layers+"/upper/guard/high", layers+"/lower/guard/low", merged+"/guard/low")
		})
		t.Run("named in the overlay", func(t *testing.T) {
			wantProtected(t, mode, merged+"/name", layers+"/lower/name", layers+"/upper/name")
		})
		t.Run("denied in the upper layer", func(t *testing.T) {
			wantProtected(t, mode, layers+"/upper/guard", merged+"/guard/high")
		})
	})
}

// Each btrfs subvolume has a device number of its own, which mountinfo does not show.
func TestBtrfsSubvolumes(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		disk, top, view := formatDisk(t, "btrfs"), mode.TempDir(t), mode.TempDir(t)
		mount(t, disk, top, "btrfs", 0, "user_subvol_rm_allowed")
		mode.Populate(t, top, "guard/")
		control := mode.Unconfined(t)
		for _, name := range []string{"/guard/volume", "/guard/empty", "/volume"} {
			wantEqual(t, "making a subvolume", try(control, func(c *calls) { createSubvolume(c, top+name) }), 0)
		}
		mode.Populate(t, top, "guard/volume/file", "volume/sub/file")
		mount(t, disk, view, "btrfs", 0, "subvol=guard/volume")
		wantProtected(t, mode, top+"/guard", view+"/file", top+"/guard/volume/file")
		wantProtected(t, mode, view+"/file", top+"/guard/volume/file")

		const snapDestroy, setSubvolumeFlags, readOnly = 0x5000940f, 0x4008941a, 2
		scripts := []func(*calls){
			func(c *calls) {
				source := c.open(top+"/volume", unix.O_RDONLY)
				c.sys(unix.SYS_IOCTL, c.open(top, unix.O_RDONLY), num(btrfsIocSnapCreate), volumeArguments(uint64(number(t, source)), "absent"))
			},
			func(c *calls) {
				c.sys(unix.SYS_IOCTL, c.open(top+"/guard/volume", unix.O_RDONLY), num(setSubvolumeFlags), str(pack[uint64](readOnly)))
			},
			func(c *calls) {
				c.sys(unix.SYS_IOCTL, c.open(top+"/guard", unix.O_RDONLY), num(snapDestroy), volumeArguments(0, "empty"))
			},
			func(c *calls) {
				c.sys(unix.SYS_IOCTL, c.open(top, unix.O_RDONLY), num(snapDestroy), volumeArguments(0, "volume"))
			},
		}
		denied := []string{top + "/absent", top + "/guard", top + "/volume/sub"}
		before := harness.Snapshot(t, denied...)
		probe := mode.Confined(t, denyWrite(denied...)...)
		for i, script := range scripts {
			if try(probe, script) == 0 {
				t.Errorf("subvolume request %d was allowed", i)
			}
		}
		before.Unchanged(t)
		probe.End()
		for _, script := range scripts {
			wantEqual(t, "unconfined", try(control, script), 0)
		}
	})
}

func TestOldHardLinks(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, mode harness.Mode, root string) {
		mode.Populate(t, root, "guard/deep/key", "second/", "name", "free/")
		link := func(from, to string) { harness.Check(t, os.Link(root+from, root+to)) }
		link("/guard/deep/key", "/guard/copy")
		link("/guard/deep/key", "/second/copy")
		link("/name", "/free/name")
		// Links that are all inside the denied set are harmless.
		harness.Succeed(t, mode.Run(denyWrite(root+"/guard", root+"/second"), started()...))
		wantRefusal(t, harness.Finish(t, mode.Run(denyWrite(root+"/guard"), started()...)), "hard link", root+"/guard/")
		wantRefusal(t, harness.Finish(t, mode.Run(denyWrite(root+"/name"), started()...)), "hard link", root+"/name")
		// A second mount must not make one link count twice.
		mode.Populate(t, root, "view/")
		bind(t, root+"/second", root+"/view")
		harness.Check(t, os.Remove(root+"/guard/copy"))
		wantRefusal(t, harness.Finish(t, mode.Run(denyWrite(root+"/second", root+"/view"), started()...)), "hard link")
	})
}

// The control is root against a plain read-only mount, which each of these undoes.
func TestMountsAreSealed(t *testing.T) {
	writable := str(pack[uint64](0, unix.MOUNT_ATTR_RDONLY, 0, 0))
	ways := map[string]func(*calls, scene){
		"umount": func(c *calls, s scene) {
			c.sys(unix.SYS_UMOUNT2, str(s.denied), num(unix.MNT_DETACH))
		},
		"remount": func(c *calls, s scene) {
			c.sys(unix.SYS_MOUNT, null, str(s.denied), null, num(unix.MS_REMOUNT|unix.MS_BIND), null)
		},
		"mount_setattr": func(c *calls, s scene) { c.sys(unix.SYS_MOUNT_SETATTR, cwd, str(s.denied), "0", writable, "32") },
		"open_tree": func(c *calls, s scene) {
			tree := c.keep(c.sys(unix.SYS_OPEN_TREE, cwd, str(s.parent()), num(unix.OPEN_TREE_CLONE)))
			c.open(byNumber(tree)+"/guard/file", unix.O_WRONLY)
		},
		"file handle": func(c *calls, s scene) { c.keep(c.do("handle", s.victim(), s.other())) },
	}
	someModes(t, func(t *testing.T, mode harness.Mode) {
		root, control := newFilesystem(t, "tmpfs"), rootProbe(t)
		for _, kind := range []string{"anchored", "named"} {
			s := newScene(t, mode, root+"/"+kind, kind)
			before := harness.Snapshot(t, s.denied)
			probe := mode.Confined(t, denyWrite(s.denied)...)
			for name, way := range ways {
				if try(probe, func(c *calls) { way(c, s) }) == 0 {
					t.Errorf("%s: %s was allowed", kind, name)
				}
				wantDenied(t, probe, "write", s.victim())
				if control != nil {
					twin := newScene(t, mode, root+"/"+kind+" "+name, kind)
					bind(t, twin.denied, twin.denied)
					harness.Check(t, unix.Mount("", twin.denied, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
					wantEqual(t, "control: "+name, try(control, func(c *calls) { way(c, twin) }), 0)
				}
			}
			before.Unchanged(t)
		}
	})
}

// A second procfs, as chroots and build roots have, lists the host's processes.
func TestSecondProcMount(t *testing.T) {
	needRoot(t, "mounting procfs")
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		proc := mode.TempDir(t)
		mount(t, "proc", proc, "proc", 0, "")
		control := mode.Unconfined(t)
		alias := proc + "/" + num(control.Cmd.Process.Pid) + "/root" + p.anchored + "/file"
		before := p.snapshot(t)
		wantEqual(t, "changes allowed", tamper(mode.Confined(t, options...), alias), 0)
		before.Unchanged(t)
		control.Must("write", alias)
	})
}
