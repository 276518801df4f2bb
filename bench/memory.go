package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const idleCommand = "cat"

// memory measures what the provider's own processes hold and do while many agents idle.
func memory(s *site) []result {
	_, flags := s.mixedPolicies()
	wrapper, count := s.wrapper(flags), s.size(200, 10)
	var providers []int
	for range count {
		providers = append(providers, s.startIdle(wrapper))
	}
	pause := time.Duration(s.size(3000, 200)) * time.Millisecond
	time.Sleep(pause)
	ours := withHelpers(providers)
	before := processorTime(ours)
	time.Sleep(pause)
	busy := (processorTime(ours) - before) / time.Duration(count)

	kib := 0
	for _, pid := range ours {
		// A provider and its forked init share pages that are private to the
		// pair. Proportional sizes count those once; Private_Dirty would not at all.
		rollup := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))))
		for _, name := range []string{"Pss_Anon", "Pss_Shmem", "SwapPss"} {
			kib += must(strconv.Atoi(field(rollup, name)))
		}
	}
	return []result{
		memoryWithin(fmt.Sprintf("Private memory per agent, %d at once", count), kib/count, 4),
		{Work: fmt.Sprintf("CPU per idle agent in %s", pause), Ours: duration(busy), Turns: 1, Target: "none", Met: busy == 0},
	}
}

// startIdle returns the provider's process id once its command has echoed a byte.
func (s *site) startIdle(wrapper []string) int {
	cmd := s.command(append(slices.Clone(wrapper), idleCommand)...)
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	stop := func() error { return errors.Join(in.Close(), cmd.Wait()) }
	s.atEnd(stop)
	_, err := in.Write([]byte{0})
	if err == nil {
		_, err = io.ReadFull(out, []byte{0})
	}
	if err != nil {
		check(fmt.Errorf("agent %d: %w: %s", len(s.stoppers), stop(), &complaint))
	}
	return cmd.Process.Pid
}

// withHelpers adds the providers' descendants, except the commands.
func withHelpers(providers []int) []int {
	children := map[string][]int{}
	for _, path := range must(filepath.Glob("/proc/[0-9]*/status")) {
		// Strangers may have ended since the listing.
		if text, err := os.ReadFile(path); err == nil && field(string(text), "Name") != idleCommand {
			parent := field(string(text), "PPid")
			children[parent] = append(children[parent], must(strconv.Atoi(field(string(text), "Pid"))))
		}
	}
	all := slices.Clone(providers)
	for i := 0; i < len(all); i++ {
		all = append(all, children[strconv.Itoa(all[i])]...)
	}
	return all
}

// field returns the first word after "NAME:" in a file of /proc.
func field(text, name string) (word string) {
	_, rest, _ := strings.Cut("\n"+text, "\n"+name+":")
	_, _ = fmt.Sscan(rest, &word)
	return word
}

// processorTime is exact to the nanosecond, where /proc/PID/stat counts ticks.
func processorTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		var used unix.Timespec
		// The clock that clock_getcpuclockid(3) returns.
		check(unix.ClockGettime(int32(^pid<<3|2), &used))
		total += time.Duration(used.Nano())
	}
	return total
}
