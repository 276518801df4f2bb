package launch

import (
	"errors"
	"io"
	"slices"
	"strings"

	"agentsuite-provider/internal/child"

	"golang.org/x/sys/unix"
)

// NotStarted is a program that could not be executed.
type NotStarted struct {
	Program string
	Errno   unix.Errno
}

func (e *NotStarted) Error() string { return e.Program + ": " + e.Errno.Error() }

// ExitCode is 127 for a missing program and 126 otherwise, as in env(1).
func (e *NotStarted) ExitCode() int {
	if e.Errno == unix.ENOENT {
		return 127
	}
	return 126
}

const execute = "execute"

// Exec starts the command, searching as execvp(3) does but inside the sandbox
// and as its user.
func (l *Launch) Exec(argv, env []string) error {
	defer l.Started()
	l.terminal.share(l.command)
	l.Call("restore the signal mask", "", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, child.Value(l.Process, l.SignalMask), 0, 8)
	args, environ := l.Strings(argv), l.Strings(env)
	failure := &NotStarted{argv[0], unix.ENOENT}
	for programs := candidates(argv[0], env); len(programs) > 0; {
		for _, program := range programs {
			step := l.Call(execute, program, unix.SYS_EXECVE, l.String(program), args, environ).Survive()
			if !strings.Contains(argv[0], "/") {
				step.Tolerate(unix.ENOENT, unix.ENOTDIR)
			}
		}
		_, err := l.Sync()
		step, failed := errors.AsType[*child.StepError](err)
		switch {
		case err == io.EOF:
			return nil
		case err == nil:
			return failure
		case !failed || step.Action != execute:
			return err
		case step.Errno == unix.ENOEXEC && step.Subject != shell:
			programs, args = []string{shell}, l.Strings(slices.Concat([]string{shell, step.Subject}, argv[1:]))
		case step.Errno == unix.EACCES:
			programs = programs[slices.Index(programs, step.Subject)+1:]
			// A directory in PATH that the user cannot search holds no program.
			l.Call("find", step.Subject, unix.SYS_FACCESSAT, child.FDCWD, l.String(step.Subject), unix.F_OK).Survive()
			if _, err := l.Sync(); err == nil || step.Subject == argv[0] {
				failure.Errno = step.Errno
			}
		default:
			return &NotStarted{argv[0], step.Errno}
		}
	}
	return failure
}

// shell runs a script that has no #! line.
const shell = "/bin/sh"

func candidates(program string, env []string) []string {
	if program == "" || strings.Contains(program, "/") {
		return []string{program}
	}
	search := "/usr/local/bin:/usr/bin:/bin"
	if i := slices.IndexFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }); i >= 0 {
		search = env[i][len("PATH="):]
	}
	var paths []string
	for dir := range strings.SplitSeq(search, ":") {
		if dir == "" {
			dir = "."
		}
		paths = append(paths, dir+"/"+program)
	}
	return paths
}
