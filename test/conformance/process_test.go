package conformance

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func TestArgumentsEnvironmentAndLimitsArriveUnchanged(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		arguments := []string{"two words", "new\nline", "$HOME", "", "--user", "--", "\xff\x01", "*"}
		got := harness.Succeed(t, mode.Run(options, append([]string{probePath(), "echo"}, arguments...)...))
		wantEqual(t, "arguments", got, "ok "+strconv.Quote(strings.Join(arguments, "\x00")+"\x00")+"\n")

		// Go raises its own limit on descriptors, and handles ignored signals.
		const setUp = `ulimit -Sn 345; ulimit -Ss 4000; umask 027; trap '' HUP; export ODD='a=b $c'; exec "$@"`
		report := []string{"sh", "-c", `cat /proc/self/limits; grep -E '^(Umask|SigIgn|SigBlk)' /proc/self/status; echo "$ODD"`}
		wrapped := mode.Argv("run", append(append(options, "--"), report...)...)
		wantEqual(t, "inherited state",
			harness.Succeed(t, mode.Caller(append([]string{"sh", "-c", setUp, "sh"}, wrapped...)...)),
			harness.Succeed(t, mode.Bare(append([]string{"sh", "-c", setUp, "sh"}, report...)...)))
	})
}

func TestWaitStatus(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		for _, script := range []string{
			"exit 0", "exit 7", "kill -TERM $$", "kill -KILL $$", "kill -INT $$", "kill -PIPE $$", "ulimit -c 0; kill -SEGV $$",
			"trap 'exit 0' INT; kill -INT $$; exit 9",
		} {
			wantEqual(t, script, harness.Finish(t, mode.Run(options, "sh", "-c", script)), harness.Finish(t, mode.Bare("sh", "-c", script)))
		}
		missing := mode.Run(options, "no-such-program")
		missing.Env = append(missing.Env, "PATH="+p.dir)
		wantEqual(t, "not found", harness.Finish(t, missing).Code(), 127)
		wantEqual(t, "not executable", harness.Finish(t, mode.Run(options, p.dir+"/file")).Code(), 126)
	})
}

func TestSignalsReachTheCommand(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		probe := mode.Confined(t, options...)
		for _, name := range []string{"SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGWINCH"} {
			probe.Must("trap", name)
			harness.Check(t, probe.Cmd.Process.Signal(unix.SignalNum(name)))
			wantEqual(t, "caught", probe.Must("await"), name)
		}
		harness.Check(t, probe.Cmd.Process.Signal(unix.SIGTERM))
		wantEqual(t, "ending", probe.Wait().Status.Signal(), unix.SIGTERM)
	})
}

func TestDescendantsEndWithTheCommand(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		// Succeed returns only at the end of standard output, which the child holds.
		harness.Succeed(t, mode.Run(options, probePath(), "detach", "sleep", "1h", p.dir))
		wantNoSurvivors(t, p.dir)
	})
}

func TestRunOutlivesTheThreadThatLaunchedIt(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		var probe *harness.Session
		launcher := make(chan int)
		var launch func()
		launch = func() {
			runtime.LockOSThread() // The thread ends with the goroutine, unless it is the main one.
			if unix.Gettid() == os.Getpid() {
				go launch()
				<-t.Context().Done()
				runtime.UnlockOSThread()
				return
			}
			defer func() { launcher <- unix.Gettid() }()
			probe = mode.Confined(t, options...)
		}
		go launch()
		thread := "/proc/self/task/" + num(<-launcher)
		if probe == nil {
			return
		}
		harness.Eventually(t, "the thread is gone", func() bool { return !exists(thread) })
		probe.Must("sleep", "50ms")
		probe.Must("write", p.dir+"/new")
		wantEqual(t, "status", probe.End().Status, 0)
	})
}

// setsid forks, and loses the status, if it finds itself leading a process group.
func TestSetsidKeepsItsStatus(t *testing.T) {
	needTool(t, "setsid")
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		command := []string{"setsid", probePath(), "sleep", "20ms", ";", "exit", "7"}
		wantEqual(t, "status", harness.Finish(t, mode.Run(options, command...)).Code(), 7)
		wantEqual(t, "the control's status", harness.Finish(t, mode.Bare(command...)).Code(), 7)
	})
}
