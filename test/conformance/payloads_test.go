package conformance

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"testing"

	"agentsuite-provider/test/harness"
)

func filePolicy(t *testing.T, paths ...string) string {
	list, err := json.Marshal(paths)
	harness.Check(t, err)
	return fmt.Sprintf(`{"version":"agentsuite.policy/v1","denyWritePaths":%s,"requiredCapabilities":["filesystem/deny-write/v1"]}`, list)
}

func filePayload(t *testing.T, mode harness.Mode, paths ...string) string {
	return compile(t, mode, filePolicy(t, paths...))
}

func networkPayload(t *testing.T, mode harness.Mode, endpoint string) string {
	at := netip.MustParseAddrPort(endpoint)
	return compile(t, mode, fmt.Sprintf(`{"version":"agentsuite.policy/v2","requiredCapabilities":["network/egress-allow/v1"],
		"network":{"egressAllow":[{"address":"%s","protocol":"TCP","port":%d}]}}`, at.Addr(), at.Port()))
}

// compile returns the path of a policy's payload.
func compile(t *testing.T, mode harness.Mode, policy string) string {
	payload := harness.Succeed(t, mode.Caller(harness.Provider.Path(), "compile", "--policy", document(t, mode, policy)))
	return document(t, mode, payload)
}

func document(t *testing.T, mode harness.Mode, text string) string {
	path := mode.TempDir(t) + "/document.json"
	harness.Check(t, os.WriteFile(path, []byte(text), 0o644))
	mode.Own(t, path)
	return path
}

func TestBadPolicyStartsNothing(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		misspelled := document(t, mode, `{"version":"agentsuite.policy/v1","denyWritePath":["/x"],"requiredCapabilities":["filesystem/deny-write/v1"]}`)
		for path, cause := range map[string]string{
			misspelled:                  "denyWritePath",
			document(t, mode, ""):       "empty",
			mode.TempDir(t) + "/absent": "no such file",
		} {
			wantRefusal(t, harness.Finish(t, mode.Run([]string{"--policy", path}, started()...)), path, cause)
		}
	})
}

func TestOwnFilesAreReadOnly(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		policy, report, log := document(t, mode, filePolicy(t, p.anchored)), p.dir+"/report", p.dir+"/log"
		probe := mode.Confined(t, "--policy", policy, "--report", report, "--log", log)
		for _, path := range []string{policy, report, log} {
			mode.Own(t, path)
			wantDenied(t, probe, "write", path)
			wantDenied(t, probe, "unlink", path)
			wantDenied(t, probe, "rename", p.dir+"/file", path)
		}
		probe.End()
		mode.Unconfined(t).Must("write", policy)
	})
}
