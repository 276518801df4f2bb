// Package doctor finds out what this host can cover, by checking a sample
// policy for each capability. schemas/doctor.schema.json describes its JSON form.
package doctor

import (
	"os"
	"path/filepath"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/report"
)

// Version identifies the format.
const Version = "agentsuite-provider.doctor/v1"

// Unknown is the status of what cannot be tried from this process.
const Unknown report.Status = "unknown"

// Diagnosis is the whole answer.
type Diagnosis struct {
	Version         string `json:"version"`
	ProviderVersion string `json:"providerVersion"`
	Kernel          string `json:"kernel"`
	// LandlockABI is 0 where there is no Landlock.
	LandlockABI  int          `json:"landlockABI"`
	Privileged   bool         `json:"privileged"`
	Capabilities []Capability `json:"capabilities"`
}

// Capability is the answer for one capability.
type Capability struct {
	Name             string  `json:"name"`
	WithPrivilege    Finding `json:"withPrivilege"`
	WithoutPrivilege Finding `json:"withoutPrivilege"`
}

// Finding has the mechanisms if the capability is covered, and else the cause and the remedy.
type Finding struct {
	Status     report.Status `json:"status"`
	Mechanisms []string      `json:"mechanisms,omitempty"`
	Code       refusal.Code  `json:"code,omitempty"`
	Cause      string        `json:"cause,omitempty"`
	Remedy     string        `json:"remedy,omitempty"`
}

// Examine tries each capability, with and without privilege as far as this process can.
func Examine(providerVersion string) (Diagnosis, error) {
	host, err := capcheck.Probe()
	if err != nil {
		return Diagnosis{}, err
	}
	d := Diagnosis{Version: Version, ProviderVersion: providerVersion, Kernel: host.Kernel, LandlockABI: host.LandlockABI, Privileged: host.Privileged()}
	dir, err := scratch()
	if err != nil {
		return Diagnosis{}, refusal.New(refusal.Setup, "cannot make the sample files: "+err.Error(), "set TMPDIR to a directory that you can write")
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for _, sample := range []struct {
		name  string
		flags []string
	}{
		// An existing directory and an absent name need different mechanisms. The
		// name is at the root, where it counts even for a user who cannot enter dir.
		{capcheck.DenyWrite, []string{"--deny-write", dir + "/directory", "--deny-write", "/" + filepath.Base(dir)}},
		{capcheck.EgressAllow, []string{"--allow-tcp", "127.0.0.1:9"}},
		{capcheck.DenyRead, []string{"--deny-read", dir + "/directory"}},
		{capcheck.DomainAllow, []string{"--allow-domain", "example.com"}},
	} {
		c := Capability{Name: sample.name}
		if d.Privileged {
			c.WithPrivilege, c.WithoutPrivilege = check(sample.flags, false), check(sample.flags, true)
		} else {
			c.WithoutPrivilege = check(sample.flags, false)
			c.WithPrivilege = infer(c.WithoutPrivilege)
		}
		d.Capabilities = append(d.Capabilities, c)
	}
	return d, nil
}

// Uncovered returns the capabilities that a run started by this caller would refuse.
func (d Diagnosis) Uncovered() []string {
	var names []string
	for _, c := range d.Capabilities {
		finding := c.WithoutPrivilege
		if d.Privileged {
			finding = c.WithPrivilege
		}
		if finding.Status != report.Covered {
			names = append(names, c.Name)
		}
	}
	return names
}

// infer says what an unprivileged finding shows about a privileged run.
func infer(unprivileged Finding) Finding {
	if unprivileged.Code == refusal.Landlock {
		// No privilege adds Landlock to a kernel.
		return unprivileged
	}
	remedy := "run `sudo agentsuite-provider doctor`"
	if os.Geteuid() == 0 {
		remedy = "grant it CAP_SYS_ADMIN, and run doctor again"
	}
	return Finding{Status: Unknown, Cause: "this process has no privilege to try it with", Remedy: remedy}
}
