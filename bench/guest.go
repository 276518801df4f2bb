package main

import (
	"os/exec"
	"path/filepath"
)

const guestRow = "guest"

// measureInGuest runs the connect row on Linux 6.12, which like most users'
// kernels predates Landlock ABI 9. Under emulation only the ratios mean anything.
func measureInGuest(o options, bin string) []result {
	script := "bench -json -dir /tmp -rows '^connect$'"
	if o.as != "" {
		script += " -as " + o.as
	}
	results, err := collect(exec.Command("go", "run", "agentsuite-provider/vmtest", "exec",
		"--kernel", "6.12", "--file", filepath.Join(bin, "bench"), script))
	if err != nil {
		results = append(results, result{Work: "vmtest", Failed: err.Error()})
	}
	for i := range results {
		results[i].Row, results[i].Work = guestRow, "Linux 6.12 guest: "+results[i].Work
	}
	return results
}
