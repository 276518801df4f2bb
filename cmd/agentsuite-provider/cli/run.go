package cli

import (
	"fmt"
	"os/signal"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/runner"
)

func runCommand(version string) *cobra.Command {
	var o runner.Options
	cmd := &cobra.Command{
		Use:   "run POLICY... [options] -- COMMAND [ARG...]",
		Short: "Run a command under the policies",
		Long: `Run a command under the policies. Every policy given applies.
A FILE may be a pipe or /dev/fd/N.

The exit status is the command's, or:
  123  stopped because the host changed a protected path; may be restarted
  124  the profile's timeout passed
  125  refused, or a failure of the provider
  126  the command cannot be executed
  127  the command was not found`,
		Example: `  agentsuite-provider run --deny-write .git/hooks --deny-network -- bash
  sudo agentsuite-provider run --payload files.json --payload network.json --user nobody -- ./agent`,
		DisableFlagsInUseLine: true,
		RunE:                  func(cmd *cobra.Command, _ []string) error { return run(version, o, cmd.Flags()) },
	}
	launchFlags(cmd.Flags(), &o)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		o.Misuse = misuse(cmd, err)
		return run(version, o, cmd.Flags())
	})
	return cmd
}

// run returns only if the run was refused.
func run(version string, o runner.Options, flags *pflag.FlagSet) error {
	if o.Argv = flags.Args(); o.Misuse == nil && flags.ArgsLenAtDash() < 0 && slices.Contains(o.Argv, "--") {
		o.Misuse = errStray(o.Argv[0])
	}
	if o.Report != "" {
		o.Version = resolveVersion(version)
	}
	result, err := runner.Run(o)
	if err != nil || len(result.Notes) > 0 {
		// Standard error may be full, and no command is left to take our signals.
		signal.Reset(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	}
	complain(result.Notes...)
	if err == nil {
		result.Outcome.Exit()
	}
	return err
}

// errStray is for a word among the flags. A shell pattern after --deny-write
// leaves such words, and the first must not be taken for the command.
func errStray(word string) error {
	return refusal.New(refusal.Usage, fmt.Sprintf("%q belongs to no flag", word), "give each path a flag of its own, and put -- before the command")
}
