package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// result is one line of the table.
type result struct {
	Row, Work, As         string
	Ours, Baseline, Ratio string
	// Target is empty for a figure that is only reported.
	Target          string
	Met             bool
	Turns           int
	Skipped, Failed string
}

// versus compares times. A limit of 0 is no target.
func versus(work string, ours, baseline *side, limit float64) result {
	ratio := float64(ours.time()) / float64(baseline.time())
	r := result{Work: work, Ours: duration(ours.time()), Baseline: baseline.name + ": " + duration(baseline.time()),
		Ratio: fmt.Sprintf("%.3f", ratio), Turns: len(ours.taken)}
	if limit > 0 {
		// Noise can leave nothing after the floor is subtracted, and that proves nothing.
		r.Target, r.Met = fmt.Sprintf("≤ %g", limit), ratio <= limit && min(ours.time(), baseline.time()) > 0
	}
	return r
}

// rateVersus compares rates, where a turn does amount units of work.
func rateVersus(work string, ours, baseline *side, amount float64, unit string, least float64) result {
	rate := func(one *side) string { return fmt.Sprintf("%.0f %s/s", amount/one.time().Seconds(), unit) }
	ratio := float64(baseline.time()) / float64(ours.time())
	return result{Work: work, Ours: rate(ours), Baseline: baseline.name + ": " + rate(baseline),
		Ratio: fmt.Sprintf("%.3f", ratio), Turns: len(ours.taken), Target: fmt.Sprintf("≥ %g", least), Met: ratio >= least}
}

func memoryWithin(work string, kib, limitMiB int) result {
	return result{Work: work, Ours: fmt.Sprintf("%.2f MiB", float64(kib)/1024), Turns: 1,
		Target: fmt.Sprintf("≤ %d MiB", limitMiB), Met: kib <= limitMiB<<10}
}

func duration(d time.Duration) string {
	if d.Abs() < time.Millisecond {
		return fmt.Sprintf("%.1f µs", d.Seconds()*1e6)
	}
	return fmt.Sprintf("%.2f ms", d.Seconds()*1e3)
}

func (r result) verdict() string {
	switch {
	case r.Failed != "":
		return "**failed:** " + r.Failed
	case r.Skipped != "":
		return "skipped: " + r.Skipped
	case r.Target == "":
		return ""
	case r.Met:
		return "met"
	}
	return "**missed**"
}

func table(results []result) string {
	var text strings.Builder
	text.WriteString("| Work | As | Ours | Baseline | Ratio | Target | Turns | Result |\n|---|---|--:|--:|--:|---|--:|---|\n")
	inCell := strings.NewReplacer("|", `\|`, "\n", " ")
	for _, r := range results {
		for _, cell := range []string{cmp.Or(r.Work, r.Row), r.As, r.Ours, r.Baseline, r.Ratio, r.Target, fmt.Sprint(r.Turns), r.verdict()} {
			text.WriteString("| " + inCell.Replace(cell) + " ")
		}
		text.WriteString("|\n")
	}
	return text.String()
}

func heading(o options) string {
	var host unix.Utsname
	_ = unix.Uname(&host)
	processor := runtime.GOARCH
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	if _, rest, found := strings.Cut(string(cpus), "model name\t: "); found {
		processor, _, _ = strings.Cut(rest, "\n")
	}
	text := fmt.Sprintf("Linux %s, Landlock ABI %d, %d × %s, %s.\n\n",
		unix.ByteSliceToString(host.Release[:]), landlockABI(), runtime.NumCPU(), processor, runtime.Version())
	if o.quick {
		text += "Quick run: too few turns and too little work to judge a target by.\n\n"
	}
	return text
}

// landlockABI is 0 without Landlock.
func landlockABI() int {
	abi, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return max(int(abi), 0)
}
