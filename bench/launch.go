package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const trivial = "/bin/true"

func (s *site) bare() *side { return s.program("bare", trivial) }

// launch is the time that a wrapper adds to the floor, a bare /bin/true.
func (s *site) launch(name string, floor *side, wrapper []string) *side {
	one := s.program(name, append(slices.Clone(wrapper), trivial)...)
	one.floor = floor
	return one
}

// denying returns wrapper, having seen it deny a write in dir and allow one beside it.
func (s *site) denying(dir string, wrapper []string) []string {
	denied, allowed := dir+"/proof", s.path("work/proof")
	_, failure := output(s.command(append(slices.Clone(wrapper), "/bin/touch", denied, allowed)...))
	if os.Remove(allowed) != nil {
		check(errors.Join(errors.New("an allowed write did not happen"), failure))
	}
	if _, err := os.Lstat(denied); !errors.Is(err, fs.ErrNotExist) {
		check(fmt.Errorf("%s let a denied write through", wrapper[0]))
	}
	return wrapper
}

func bubblewrap(paths []string) []string {
	words := []string{need("bwrap"), "--bind", "/", "/", "--dev", "/dev", "--proc", "/proc",
		"--unshare-pid", "--die-with-parent", "--cap-drop", "ALL"}
	for _, path := range paths {
		words = append(words, "--ro-bind", path, path)
	}
	return append(words, "--")
}

func launchDirectories(count int, limit float64) func(*site) []result {
	return func(s *site) []result {
		dirs, bare := s.directories(numbered("work/d", count)...), s.bare()
		ours := s.launch("", bare, s.denying(dirs[count-1], s.wrapper(s.denyWrite(dirs...))))
		theirs := s.launch("bubblewrap", bare, s.denying(dirs[count-1], bubblewrap(dirs)))
		s.race(3, ours, theirs)
		return []result{versus(fmt.Sprintf("Launch, denied directories: %d", count), ours, theirs, limit)}
	}
}

func launchMostPaths(s *site) []result {
	dirs, bare := s.directories(numbered("work/d", 4096)...), s.bare()
	wrapper, limit := s.wrapper(s.denyWrite(dirs...)), []string{need("prlimit"), "--nofile=1024"}
	few := s.launch("ours with 256", bare, s.wrapper(s.denyWrite(dirs[:256]...)))
	most := s.launch("", bare, wrapper)
	limited := s.launch("", s.launch("", nil, limit), s.denying(dirs[4095], slices.Concat(limit, wrapper)))
	s.race(3, few, most, limited)
	return []result{
		versus("Launch, 4096 paths", most, few, 16),
		versus("Launch, 4096 paths, limit of 1024 descriptors", limited, few, 16),
	}
}

// mixedPolicies returns 32 paths, half of them named, and flags that deny them and allow 16 endpoints.
func (s *site) mixedPolicies() (paths, flags []string) {
	paths = slices.Concat(s.directories(numbered("work/d", 16)...), s.emptyFiles(numbered("work/f", 16)...))
	return paths, slices.Concat(s.denyWrite(paths...), s.allowTCP(endpoints(16)...))
}

func launchMixed(s *site) []result {
	paths, flags := s.mixedPolicies()
	bare := s.bare()
	ours, theirs := s.launch("", bare, s.denying(paths[0], s.wrapper(flags))), s.launch("bubblewrap", bare, bubblewrap(paths))
	s.race(3, ours, theirs)
	return []result{versus("Launch, 32 paths, half of them named, and 16 endpoints", ours, theirs, 0.7)}
}

func launchMostEndpoints(s *site) []result {
	bare := s.bare()
	few := s.launch("ours with 16", bare, s.wrapper(s.allowTCP(endpoints(16)...)))
	most := s.launch("", bare, s.wrapper(s.allowTCP(endpoints(4096)...)))
	s.race(2, few, most)
	return []result{versus("Launch, 4096 endpoints", most, few, 4)}
}

func launchOverFiles(s *site) []result {
	const perDirectory = 100
	count, tree := s.size(100_000, 2000), s.directories("work/tree")[0]
	for _, dir := range numbered("work/tree/d", count/perDirectory) {
		s.directories(dir)
		s.emptyFiles(numbered(dir+"/f", perDirectory)...)
	}
	s.settle()
	ours := s.launch("", s.bare(), s.wrapper(s.denyWrite(tree)))
	find := s.program("find", need("find"), tree, "-type", "f", "-links", "+1")
	s.race(2, ours, find)
	return []result{versus(fmt.Sprintf("Launch, %d files under a denied directory", count), ours, find, 0.4)}
}

// settle writes fresh files out, so that the kernel does not do so during a race.
func (s *site) settle() {
	dir := must(os.Open(s.root))
	check(errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close()))
}

func launchBesideEntries(s *site) []result {
	count, bare := s.size(100_000, 2000), s.bare()
	s.directories("work/alone", "work/crowded")
	s.directories(numbered("work/crowded/d", count/10)...)
	s.emptyFiles(numbered("work/crowded/f", count-count/10)...)
	s.settle()
	alone := s.launch("ours without", bare, s.wrapper(s.denyWrite(s.file("work/alone/.env", nil))))
	crowded := s.launch("", bare, s.wrapper(s.denyWrite(s.file("work/crowded/.env", nil))))
	s.race(2, alone, crowded)
	return []result{versus(fmt.Sprintf("Launch, %d entries beside a named path", count), crowded, alone, 5)}
}

func launchAmongMounts(s *site) []result {
	if os.Geteuid() != 0 {
		skip("making the mounts needs root")
	}
	s.directories("mounts")
	points, bare := s.directories(numbered("mounts/", 2000)...), s.bare()
	wrapper := s.wrapper(s.denyWrite(s.directories("work/d")...))
	without := s.amongMounts(nil, s.launch("ours without", bare, wrapper))
	with := s.amongMounts(points, s.launch("", bare, wrapper))
	s.race(2, without, with)
	return []result{versus("Launch, 2000 mounts on the host", with, without, 5)}
}

// amongMounts moves a side's turns to a thread whose private mount namespace has
// a tmpfs on each of points.
func (s *site) amongMounts(points []string, one *side) *side {
	jobs, endings := make(chan func()), make(chan *abandoned)
	s.atEnd(func() error { close(jobs); return nil })
	go func() {
		// The thread ends with the goroutine, and its namespace with it.
		runtime.LockOSThread()
		for job := range jobs {
			endings <- attempt(job)
		}
	}()
	onThread := func(job func()) {
		jobs <- job
		if ending := <-endings; ending != nil {
			panic(*ending)
		}
	}
	onThread(func() {
		check(unix.Unshare(unix.CLONE_NEWNS))
		check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		for _, point := range points {
			check(unix.Mount("bench", point, "tmpfs", 0, ""))
		}
	})
	turn := one.turn
	one.turn = func() (took time.Duration) {
		onThread(func() { took = turn() })
		return took
	}
	return one
}
