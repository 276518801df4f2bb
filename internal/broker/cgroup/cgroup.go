// Package cgroup limits the memory and tasks of jobs, beneath the cgroup that
// was delegated to the broker:
//
//	broker/           the broker
//	job-ID/           memory.max
//	job-ID/command/   pids.max
//	job-ID/launcher/  the job's launcher, whose threads must not count as tasks
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/egress"
)

// Tree is the broker's delegated cgroup.
type Tree struct{ path string }

// Claim takes over this process's cgroup, provided that it has the controllers
// and no other member.
func Claim() (Tree, error) {
	own, err := egress.OpenOwnCgroup()
	if err != nil {
		return Tree{}, err
	}
	t := Tree{own.Name()}
	controllers, controllersErr := read(t.path, "cgroup.controllers")
	members, membersErr := read(t.path, "cgroup.procs")
	if err := errors.Join(own.Close(), controllersErr, membersErr); err != nil {
		return t, err
	}
	if !slices.Contains(controllers, "memory") || !slices.Contains(controllers, "pids") {
		return t, fmt.Errorf("the cgroup %s lacks the memory and pids controllers", t.path)
	}
	if !slices.Equal(members, []string{strconv.Itoa(os.Getpid())}) {
		return t, fmt.Errorf("other processes share the cgroup %s", t.path)
	}
	// A cgroup that passes controllers down may have no members of its own.
	leaf := filepath.Join(t.path, "broker")
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return t, err
	}
	if err := write(leaf, "cgroup.procs", "0"); err != nil {
		return t, err
	}
	return t, write(t.path, "cgroup.subtree_control", "+memory +pids")
}

// Job is the directory of one job's cgroup.
type Job string

// NewJob makes a job's cgroup, with its memory limit.
func (t Tree) NewJob(id string, memory uint64) (Job, error) {
	dir := filepath.Join(t.path, "job-"+id)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	// The file is absent from a kernel without swap.
	swapErr := write(dir, "memory.swap.max", "0")
	if errors.Is(swapErr, fs.ErrNotExist) {
		swapErr = nil
	}
	j := Job(dir)
	err := errors.Join(swapErr,
		write(dir, "memory.max", strconv.FormatUint(memory, 10)),
		write(dir, "memory.oom.group", "1"),
		write(dir, "cgroup.subtree_control", "+pids"),
		os.Mkdir(j.command(), 0o755),
		os.Mkdir(j.launcher(), 0o755))
	if err != nil {
		return "", errors.Join(err, j.Remove())
	}
	return j, nil
}

func (j Job) command() string  { return filepath.Join(string(j), "command") }
func (j Job) launcher() string { return filepath.Join(string(j), "launcher") }

// Open returns the cgroup to start the launcher in. The command is born there.
func (j Job) Open() (*os.File, error) { return os.Open(j.command()) }

// LimitTasks is for the launcher, once the command's process exists. It steps
// out of the command's cgroup, and allows that many tasks besides init.
func (j Job) LimitTasks(tasks uint64) error {
	if err := write(j.launcher(), "cgroup.procs", "0"); err != nil {
		return err
	}
	return write(j.command(), "pids.max", strconv.FormatUint(tasks+1, 10))
}

// OutOfMemory reports whether the memory limit killed the job.
func (j Job) OutOfMemory() bool {
	events, _ := read(string(j), "memory.events")
	at := slices.Index(events, "oom_kill")
	return at >= 0 && events[at+1] != "0"
}

// Remove ends what is left in the cgroup and removes it, with all beneath it.
func (j Job) Remove() error {
	if err := write(string(j), "cgroup.kill", "1"); err != nil {
		return err
	}
	for start := time.Now(); ; time.Sleep(time.Millisecond + time.Since(start)/8) {
		if err := removeTree(string(j)); !errors.Is(err, unix.EBUSY) || time.Since(start) > 30*time.Second {
			return err
		}
	}
}

func removeTree(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeTree(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.NewSyscallError("rmdir "+dir, unix.Rmdir(dir)))
}

func read(dir, name string) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(text)), err
}

func write(dir, name, text string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}
