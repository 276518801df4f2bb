package cli

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"agentsuite-provider/internal/load"
	"agentsuite-provider/internal/runner"
)

// checkValue refuses what an unset shell variable leaves: an empty word if it
// was quoted, and else the next flag, which would be lost with its policy.
func checkValue(value string) error {
	switch {
	case value == "":
		return errors.New("the value is empty")
	case strings.HasPrefix(value, "--"):
		return errors.New("the value is missing (begin a path of that name with ./)")
	}
	return nil
}

// once refuses a second value, which would drop the first.
type once struct{ value *string }

func (f once) Type() string   { return "string" }
func (f once) String() string { return *f.value }
func (f once) Set(value string) error {
	if err := checkValue(value); err != nil {
		return err
	}
	if *f.value != "" {
		return errors.New("this flag may be given only once")
	}
	*f.value = value
	return nil
}

type many struct{ values *[]string }

func (f many) Type() string   { return "stringArray" }
func (f many) String() string { return "" }
func (f many) Set(value string) error {
	if err := checkValue(value); err != nil {
		return err
	}
	*f.values = append(*f.values, value)
	return nil
}

// contractFlags name AgentSuite policies.
func contractFlags(f *pflag.FlagSet, o *load.Options) {
	f.SortFlags = false
	f.Var(many{&o.Payloads}, "payload", "apply the ProviderPayload in `FILE` (repeats)")
	f.Var(many{&o.Policies}, "policy", "apply the AgentSuite policy in `FILE` (repeats)")
	f.Var(once{&o.Admin}, "admin", "tighten the one --policy or --suite by the restriction in `FILE`")
	f.Var(once{&o.Suite}, "suite", "take the policy from the extracted AgentSuite artifact in `DIR`")
	f.Var(once{&o.Agent}, "agent", "the `ID` of the agent in --suite")
	f.Var(many{&o.DenyWrite}, "deny-write", "deny every change at and beneath `PATH` (repeats)")
	f.Var(many{&o.AllowTCP}, "allow-tcp", "allow TCP to `IP:PORT`, and no other IP traffic (repeats)")
	f.BoolVar(&o.DenyNetwork, "deny-network", false, "deny all outbound IP traffic that --allow-tcp does not list")
	digestFlag(f, o)
}

func digestFlag(f *pflag.FlagSet, o *load.Options) {
	f.Var(many{&o.ExpectDigests}, "expect-digest", "refuse unless the policies have exactly these `DIGEST`s (repeats)")
}

// planFlags are all the flags that bear on a verdict.
func planFlags(f *pflag.FlagSet, o *runner.Options) {
	contractFlags(f, &o.Options)
	f.Var(once{&o.AgentDir}, "agent-dir", "take payloads and command from `DIR`/agent.json")
	f.Var(many{&o.DenyRead}, "deny-read", "deny reading and changing `PATH` and all beneath it (repeats)")
	f.Var(many{&o.AllowDomains}, "allow-domain", "allow `HOST[:PORT]` through the gateway, and no other IP traffic (repeats)")
	f.Var(once{&o.Cageforge}, "cageforge", "apply a profile from the Cageforge `FILE`")
	f.Var(once{&o.Profile}, "profile", "the profile's `NAME`, if not the file's default")
	f.Var(once{&o.Preset}, "preset", "apply the built-in profile `NAME`: read-only, workspace or full-access")
	f.Var(many{&o.Workspaces}, "workspace", "add `DIR` to the profile's workspace roots (repeats)")
	f.Var(many{&o.Ceilings}, "ceiling", "allow no more than the profile in `FILE[:PROFILE]` does (repeats)")
	f.BoolVar(&o.ExternalSandbox, "external-sandbox", false, "state that another sandbox enforces the profile's external modes")
	f.Var(many{&o.AllowUnix}, "allow-unix", "let the command use the host's Unix socket at `PATH` (repeats)")
	f.Var(many{&o.AllowDevices}, "allow-device", "let it open the character device or folder of them at `PATH` (repeats)")
	f.BoolVar(&o.AllowOwnListeners, "allow-own-listeners", false, "let it reach the loopback servers that it started itself")
}

// launchFlags are those of run and check. The first argument ends them.
func launchFlags(f *pflag.FlagSet, o *runner.Options) {
	f.SetInterspersed(false)
	planFlags(f, o)
	f.Var(once{&o.User}, "user", "run as `USER[:GROUP]`; needs privilege")
	f.IntSliceVar(&o.KeepFDs, "keep-fd", nil, "pass descriptor `N` on to the command (repeats)")
	f.Var(once{&o.Report}, "report", "write what is enforced, or the refusal, to `FILE` as JSON")
	f.Var(once{&o.Log}, "log", "append denied connections and the outcome to `FILE` as JSON lines")
	f.BoolVar(&o.LogWrites, "log-writes", false, "log denied writes too; slows file operations")
}
