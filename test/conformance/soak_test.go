package conformance

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// hammering is a command that tries what is denied, on several threads, and then does last.
func hammering(p project, unlisted string, last ...string) []string {
	return append([]string{
		probePath(), "spin", "connect", unlisted, ";", "spin", "write", p.absent, ";",
		"spin", "chmod", p.named, "0777", ";", "spin", "write", p.anchored + "/file", ";",
	}, last...)
}

// The mediator is a part of the provider, so this kills the mediator too.
func TestKilledAtAnyMoment(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p, unlisted, group := newProject(t, mode), serve(t, "tcp", "127.0.0.1:0"), newCgroup(t)
		before := p.snapshot(t)
		launch := func(last ...string) *exec.Cmd {
			cmd := group.holding(mode.Run(p.options("--deny-network"), hammering(p, unlisted.address, last...)...))
			cmd.Env = append(cmd.Env, "GOGC=1") // A finalizer must not close what holds the filter.
			return cmd
		}
		start := time.Now()
		harness.Succeed(t, launch("sleep", "5ms"))
		whole, moments := time.Since(start), scaled(30, 5)
		for i := range moments {
			run := harness.Start(t, launch("sleep", "1h"))
			time.Sleep(whole * time.Duration(i) / time.Duration(moments-2))
			harness.Check(t, run.Cmd.Process.Kill())
			wantEqual(t, "ending", run.Wait().Status.Signal(), unix.SIGKILL)
		}
		wantNoSurvivors(t, p.dir)
		before.Unchanged(t)
		wantEqual(t, "connections", unlisted.connections(t, "tcp"), 0)

		harness.Start(t, mode.Bare(hammering(p, unlisted.address, "sleep", "1h")...))
		harness.Eventually(t, "the control gets through", func() bool { return exists(p.absent) && unlisted.accepted.Load() > 0 })
	})
}

func TestSoak(t *testing.T) {
	launches, atOnce := scaled(1000, 15), scaled(100, 5)
	modes, group := harness.Modes(), newCgroup(t)
	unlisted := serve(t, "tcp", "127.0.0.1:0")
	var (
		projects []project
		dirs     []string
	)
	for _, mode := range modes {
		p := newProject(t, mode)
		projects, dirs = append(projects, p), append(dirs, p.dir)
	}
	temporary := scratch(t)
	files, mounts := harness.Snapshot(t, dirs...), content(t, "/proc/self/mountinfo")
	launch := func(i int) *exec.Cmd {
		p := projects[i%len(modes)]
		cmd := modes[i%len(modes)].Run(p.options("--deny-network"),
			probePath(), "connect", unlisted.address, ";", "write", p.absent, ";", "sleep", "10ms", ";", "exit", "7")
		cmd.Env = append(cmd.Env, "TMPDIR="+temporary)
		return group.holding(cmd)
	}

	var (
		runs    sync.WaitGroup
		objects kernelObjects
		slots   = make(chan struct{}, atOnce)
		random  = rand.New(rand.NewPCG(1, 2))
	)
	// Samples among the launches may all miss, so one run is held until it is seen.
	held := harness.Attach(t, group.holding(modes[0].Run(projects[0].options("--deny-network"), probePath(), "-")))
	objects.note(group)
	held.End()
	for i := range launches {
		slots <- struct{}{}
		// A third are killed and a third terminated, up to a second after the start.
		signal := []unix.Signal{0, unix.SIGKILL, unix.SIGTERM}[random.IntN(3)]
		delay := time.Duration(random.Int64N(int64(time.Second) >> random.IntN(8)))
		run := harness.Start(t, launch(i))
		timer := time.AfterFunc(delay, func() { _ = run.Cmd.Process.Signal(signal) }) // It may have ended.
		runs.Go(func() {
			defer func() { <-slots }()
			if exit := run.Wait(); exit.Code() != 7 && exit.Status.Signal() != signal {
				t.Errorf("launch %d, sent signal %d: %s", i, signal, exit)
			}
			timer.Stop()
		})
		if i%(atOnce/5) == 0 {
			objects.note(group)
		}
	}
	runs.Wait()
	for _, dir := range dirs {
		wantNoSurvivors(t, dir)
	}
	group.waitUntilEmpty(t)
	objects.note(group)
	if harness.Root() && len(objects.programs) == 0 {
		t.Error("no eBPF program was seen, so their removal is untested")
	}

	wantEqual(t, "the launch that sweeps", harness.Finish(t, launch(0)).Code(), 7)
	if left := group.children(); len(left) > 0 {
		t.Fatalf("%d cgroups are left, such as %s", len(left), left[0])
	}
	harness.Eventually(t, "the eBPF objects are freed", objects.gone)
	files.Unchanged(t)
	wantEqual(t, "mounts", content(t, "/proc/self/mountinfo"), mounts)
	wantEqual(t, "connections", unlisted.connections(t, "tcp"), 0)
	left, err := os.ReadDir(temporary)
	harness.Check(t, err)
	wantEqual(t, "temporary files are left", len(left), 0)
}
