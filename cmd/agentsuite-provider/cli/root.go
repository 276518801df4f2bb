// Package cli is the provider's command line: flags, printing and exit codes.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/refusal"
)

const (
	program = "agentsuite-provider"
	// exitRefused is the status of every refusal and failure of ours.
	exitRefused = 125
)

// Main runs the command line and returns the exit status, unless a command ran:
// then the process ends as that command did.
func Main(version string, args []string) int {
	var only string
	if len(args) > 0 {
		only = args[0]
	}
	root := newRoot(version, only)
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		complain(err.Error())
		return exitRefused
	}
	return 0
}

// Root returns the whole command tree.
func Root(version string) *cobra.Command { return newRoot(version, "") }

// newRoot builds the tree. For run, which is on the launch path, it builds no other branch.
func newRoot(version, subcommand string) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   program,
		Short: "Run an untrusted command under policies that the kernel enforces",
		Long: `Run an untrusted command under policies that the kernel enforces.
Where this host cannot enforce a policy whole, nothing starts.`,
		Example:       "  " + program + " run --deny-write .git/hooks --deny-network -- bash",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(misuse)
	root.AddCommand(runCommand(version))
	if subcommand == "run" {
		root.CompletionOptions.DisableDefaultCmd = true
		return root
	}
	root.Version = resolveVersion(version)
	root.Args, root.RunE = cobra.ArbitraryArgs, unknownSubcommand
	root.SuggestionsMinimumDistance, root.DisableFlagsInUseLine = 2, true
	root.AddCommand(checkCommand(version), explainCommand(), compileCommand(), verifyCommand(), doctorCommand(version), connectCommand())
	return root
}

// unknownSubcommand fails even with no arguments, so that a launcher that lost
// them does not see success.
func unknownSubcommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmp.Or(root.Usage(), misuse(root, errors.New("no subcommand was given")))
	}
	if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
		return refusal.New(refusal.Usage, fmt.Sprintf("unknown subcommand %q", args[0]), "did you mean "+similar[0]+"?")
	}
	return misuse(root, fmt.Errorf("unknown subcommand %q", args[0]))
}

func resolveVersion(version string) string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func misuse(cmd *cobra.Command, err error) error {
	return refusal.New(refusal.Usage, err.Error(), fmt.Sprintf("see `%s --help`", cmd.CommandPath()))
}

// operands is a check on the number of arguments that shows the usage line.
func operands(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return refusal.New(refusal.Usage, fmt.Sprintf("wrong number of arguments (%d)", len(args)), "write "+program+" "+cmd.Use)
		}
		return nil
	}
}

func write(data []byte, err error) error {
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	return err
}
