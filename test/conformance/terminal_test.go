package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// terminal is a person at an interactive shell.
type terminal struct {
	t      *testing.T
	master *os.File
	// unread is the output that no expect has matched yet; screen is all of it.
	unread, screen string
}

func onTerminal(t *testing.T, mode harness.Mode, cmd *exec.Cmd) *terminal {
	blocking, slave, err := pty.Open()
	harness.Check(t, err)
	// Only a file that starts out non-blocking has deadlines.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	harness.Check(t, err)
	harness.Check(t, unix.SetNonblock(fd, true))
	harness.Check(t, blocking.Close())
	harness.Check(t, slave.Chown(mode.UID, -1))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	cmd.Env = append(cmd.Env, "PS1=outer> ", "TERM=dumb", "LC_ALL=C", "HISTFILE=")
	harness.Start(t, cmd)
	harness.Check(t, slave.Close())
	return &terminal{t: t, master: adopt(t, fd)}
}

func (term *terminal) press(keys string) {
	_, err := term.master.WriteString(keys)
	harness.Check(term.t, err)
}

func (term *terminal) expect(pattern string) {
	term.t.Helper()
	harness.Check(term.t, term.master.SetReadDeadline(time.Now().Add(harness.Patience)))
	wanted, buffer := regexp.MustCompile(pattern), make([]byte, 4096)
	for {
		if match := wanted.FindStringIndex(term.unread); match != nil {
			term.unread = term.unread[match[1]:]
			return
		}
		n, err := term.master.Read(buffer)
		if err != nil {
			term.t.Fatalf("no %q (%v) on the screen:\n%s", pattern, err, term.screen)
		}
		term.unread += string(buffer[:n])
		term.screen += string(buffer[:n])
	}
}

// enter types a line and waits for the answer.
func (term *terminal) enter(line, answer string) {
	term.t.Helper()
	term.press(line + "\n")
	term.expect(answer)
}

const (
	ctrlC  = "\x03"
	ctrlD  = "\x04"
	ctrlZ  = "\x1a"
	prompt = "outer> "
)

// talk shows that a probe in the foreground reads the terminal.
func (term *terminal) talk() {
	term.t.Helper()
	term.enter(`"echo" "there"`, `ok "there`)
}

// startProbe types a line that runs $PROBE, which announces itself and then reads the terminal.
func (term *terminal) startProbe(line string) {
	term.t.Helper()
	term.enter(line, `ok "[0-9]+:[0-9]+"`)
	term.talk()
}

func (term *terminal) wantStatus(status string) {
	term.t.Helper()
	term.expect(prompt)
	term.enter("echo status=$?", "status=[0-9]+\r\n"+prompt)
	if !strings.HasSuffix(term.screen, "status="+status+"\r\n"+prompt) {
		term.t.Errorf("want status %s on the screen:\n%s", status, term.screen)
	}
}

// Each scenario runs with $RUN empty, as the control, and with the provider.
var jobControl = map[string]func(*terminal){
	"Ctrl-Z and fg": func(term *terminal) {
		term.startProbe("$RUN $PROBE")
		for range 2 {
			term.press(ctrlZ)
			term.expect("Stopped")
			term.wantStatus("148")
			term.enter("fg", `PROBE\r\n`)
			term.talk()
		}
		term.press(ctrlD)
		term.wantStatus("0")
	},
	"resize": func(term *terminal) {
		term.startProbe("$RUN $PROBE")
		term.enter(`"trap" "SIGWINCH"`, `ok ""`)
		harness.Check(term.t, pty.Setsize(term.master, &pty.Winsize{Rows: 33, Cols: 111}))
		term.enter(`"await"`, `ok "SIGWINCH"`)
		term.enter(`"winsize"`, `ok "33x111"`)
		term.enter(`"write" "/dev/tty" "by" "name"`, `by name`)
		term.enter(`"write" "/dev/stderr" "by" "number"`, `by number`)
	},
	"Ctrl-C with a child": func(term *terminal) {
		term.startProbe(`$RUN sh -c '$PROBE; sleep 1000'`)
		term.press(ctrlC)
		term.wantStatus("130")
	},
	"Ctrl-C ends the calling script": func(term *terminal) {
		term.startProbe(`sh -c '$RUN $PROBE; exit 5'`)
		term.press(ctrlC)
		term.wantStatus("130")
	},
	"Ctrl-Z stops the calling script": func(term *terminal) {
		term.startProbe(`sh -c '$RUN $PROBE; exit 5'`)
		term.press(ctrlZ)
		term.wantStatus("148")
		term.enter("fg", `exit 5'\r\n`)
		term.talk()
		term.press(ctrlD)
		term.wantStatus("5")
	},
	"the calling script gets the terminal back": func(term *terminal) {
		term.startProbe(`sh -c '$RUN true; $PROBE'`)
	},
	"a pager beside it reads the terminal": func(term *terminal) {
		term.startProbe(`$RUN sh -c 'echo; exec sleep 1000' | { read line; $PROBE </dev/tty; }`)
		term.press(ctrlC)
		term.wantStatus("130")
	},
	"reading in the background stops it": func(term *terminal) {
		term.enter("set -b; $RUN $PROBE &", "Stopped")
		term.enter("fg", `PROBE\r\n`)
		term.talk()
	},
	"a child reads while its parent ignores SIGTTIN": func(term *terminal) {
		term.startProbe(`sh -c '$RUN timeout --foreground 1000 $PROBE; exit 5'`)
		term.press(ctrlD)
		term.wantStatus("5")
	},
	"interactive bash": func(term *terminal) {
		term.enter(`PS1='in''ner> ' $RUN bash --norc --noediting -i`, "inner> ")
		term.startProbe("$PROBE")
		term.press(ctrlZ)
		term.expect(`Stopped(?s:.*)inner> `)
		term.enter("fg", `PROBE\r\n`)
		term.talk()
		term.press(ctrlC)
		term.expect("inner> ")
		term.press("exit 3\n")
		term.wantStatus("3")
		if strings.Contains(term.screen, "bash: ") {
			term.t.Errorf("bash complained:\n%s", term.screen)
		}
	},
}

func TestJobControl(t *testing.T) {
	needTool(t, "bash")
	play := func(t *testing.T, mode harness.Mode, token, run string) {
		for name, scenario := range jobControl {
			t.Run(name, func(t *testing.T) {
				shell := mode.Caller("bash", "--norc", "--noediting", "-i")
				shell.Env = append(shell.Env, "RUN="+run, "PROBE="+probePath()+" id "+token+" ; exec "+probePath()+" -")
				term := onTerminal(t, mode, shell)
				term.expect(prompt)
				scenario(term)
				// Hanging up ends whatever is left.
				harness.Check(t, term.master.Close())
				wantNoSurvivors(t, token)
			})
		}
	}
	if !testing.Short() {
		t.Run("control", func(t *testing.T) { play(t, harness.Modes()[0], scratch(t), "") })
	}
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		play(t, mode, p.dir, strings.Join(mode.Argv("run", p.options("--deny-network", "--")...), " "))
	})
}

// A stopped provider cannot watch the host, so nothing of the run may go on.
func TestStoppedJobStopsWhole(t *testing.T) {
	needTool(t, "bash")
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		term := onTerminal(t, mode, mode.Caller("bash", "--norc", "--noediting", "-i"))
		term.expect(prompt)
		provider := strings.Join(mode.Argv("run", "--deny-write", p.anchored, "--", probePath()), " ")
		term.startProbe(provider + " id ';' exec " + probePath() + " -")
		// In a session of its own, the child hears nothing from the terminal.
		pulse := p.dir + "/pulse"
		term.enter(fmt.Sprintf(`"detach" "spin" "write" %q ";" "sleep" "1h"`, pulse), `ok ""`)
		beats := func() bool {
			_ = os.Remove(pulse) // It is absent if the child is stopped.
			time.Sleep(100 * time.Millisecond)
			return exists(pulse)
		}
		suspend := func() {
			harness.Eventually(t, "the child runs", beats)
			term.press(ctrlZ)
			term.wantStatus("148")
			beats() // A call may have been under way.
			wantEqual(t, "the child runs while the job is stopped", beats(), false)
		}
		suspend()
		term.press("fg\n")
		suspend()
		harness.Check(t, os.Rename(p.anchored, p.dir+"/moved"))
		term.press("fg\n")
		term.wantStatus(num(hostChanged))
	})
}

func TestNoTypingIntoTheTerminal(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		for _, request := range []int{unix.TIOCSTI, highBits | unix.TIOCSTI} {
			typing := append([]string{probePath()}, sys(unix.SYS_IOCTL, "0", num(request), str("x"))...)
			onTerminal(t, mode, mode.Run(options, typing...)).expect(`^E[A-Z]+ `)
			// Since Linux 6.2 a host may turn it off, which gives EIO.
			onTerminal(t, mode, mode.Bare(typing...)).expect(`ok |EIO `)
		}
	})
}
