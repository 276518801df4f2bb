package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/escape"
	"agentsuite-provider/internal/report"
	"agentsuite-provider/internal/runner"
)

func checkCommand(version string) *cobra.Command {
	var o runner.Options
	var asJSON bool
	check := func(cmd *cobra.Command, args []string) error {
		if o.Misuse == nil && len(args) > 0 && cmd.ArgsLenAtDash() < 0 {
			o.Misuse = errStray(args[0])
		}
		o.Argv, o.Version = args, resolveVersion(version)
		r := runner.Check(o)
		var err error
		if asJSON {
			err = write(escape.JSON(r))
		} else if r.Refusal == nil {
			err = write(coveragePage(r), nil)
		}
		if r.Refusal != nil {
			return r.Refusal.Err()
		}
		return err
	}
	cmd := &cobra.Command{
		Use:   "check POLICY... [options] [--json]",
		Short: "Show what run would enforce here, without running anything",
		Long: `Set up all that run would, start no command, and undo it. It takes run's flags,
writes no log, and exits 125 where run would refuse.`,
		Example:               "  agentsuite-provider check --payload files.json --json",
		DisableFlagsInUseLine: true,
		RunE:                  check,
	}
	launchFlags(cmd.Flags(), &o)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		o.Misuse = misuse(cmd, err)
		return check(cmd, nil)
	})
	return cmd
}

func coveragePage(r report.Report) page {
	var p page
	p.line("This host covers every policy.")
	p.line()
	for _, policy := range r.Policies {
		p.field("policy", strings.TrimSpace(policy.Source+"  "+policy.Format+"  "+policy.Digest))
	}
	p.field("host", describeHost(r.Kernel, r.LandlockABI, r.Privileged))
	p.field("user", fmt.Sprintf("%s (uid %d, gid %d)", cmp.Or(r.User.Name, "unnamed"), r.User.UID, r.User.GID))
	for _, capability := range r.Capabilities {
		p.field("capability", capability.Name)
		p.words("  by", capability.Mechanisms)
		p.words("  closes", capability.BypassCoverage)
	}
	for _, path := range r.Paths {
		if path.AliasOf != "" {
			path.Path += " (alias of " + path.AliasOf + ")"
		}
		p.field(path.Kind, path.Path)
	}
	for _, exception := range r.Exceptions {
		p.field("exception", strings.TrimSpace(exception.Flag+" "+exception.Value))
	}
	p.field("also denied", r.Boundary...)
	p.field("limits", r.Limits...)
	return p
}

func describeHost(kernel string, landlockABI int, privileged bool) string {
	privilege := "without privilege"
	if privileged {
		privilege = "with privilege"
	}
	return fmt.Sprintf("Linux %s, Landlock ABI %d, %s", kernel, landlockABI, privilege)
}
