package doctor

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"agentsuite-provider/internal/report"
)

const nobody = 65534

// scratch makes the directory that the sample policies name. Anyone may look
// into it, and only we may change it.
func scratch() (string, error) {
	dir, err := os.MkdirTemp("", "agentsuite-doctor-")
	if err != nil {
		return "", err
	}
	if err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(dir+"/directory", 0o755), os.Chmod(dir+"/directory", 0o755)); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return filepath.Abs(dir)
}

// check runs our own check subcommand. A check changes the state of its
// process, and dropping privilege cannot be undone, so each has its own.
func check(flags []string, dropPrivilege bool) Finding {
	cmd := exec.Command("/proc/self/exe", append([]string{"check", "--json"}, flags...)...)
	cmd.Dir = "/"
	if dropPrivilege {
		cmd.Env = []string{"PATH=/usr/bin:/bin"}
		if os.Geteuid() != 0 {
			return Finding{Status: Unknown, Cause: "this process holds capabilities without being root", Remedy: "run doctor again without them"}
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	// A refusal exits 125 with a report, so the report alone decides.
	output, runErr := cmd.Output()
	var r report.Report
	if err := json.Unmarshal(output, &r); err != nil {
		return Finding{Status: Unknown, Cause: "the sample check did not run: " + cmp.Or(runErr, err).Error(), Remedy: "run doctor as the user in question"}
	}
	if r.Refusal != nil {
		return Finding{Status: r.Status, Code: r.Refusal.Code, Cause: r.Refusal.Cause, Remedy: r.Refusal.Remedy}
	}
	finding := Finding{Status: r.Status}
	for _, capability := range r.Capabilities {
		for _, mechanism := range capability.Mechanisms {
			if !slices.Contains(finding.Mechanisms, mechanism) {
				finding.Mechanisms = append(finding.Mechanisms, mechanism)
			}
		}
	}
	return finding
}
