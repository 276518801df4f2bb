// Package cli is the provider's command line: flags, printing and exit codes.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/runner"
)

const (
	program = "agentsuite-provider"
	// exitRefused is the status of every refusal and failure of ours.
	exitRefused = 125
)

// Main runs the command line and returns the exit status, unless a command ran:
// then the process ends as that command did.
func Main(version string, args []string) int {
	if err := execute(version, args); err != nil {
		complain(err.Error())
		return exitRefused
	}
	return 0
}

func execute(version string, args []string) error {
	// Every launch pays for parsing, so a well-formed run does without the
	// command tree. Help and misuse take the long way.
	if len(args) > 0 && args[0] == "run" {
		var o runner.Options
		flags := pflag.NewFlagSet(program, pflag.ContinueOnError)
		flags.Usage = func() {}
		flags.SetOutput(io.Discard)
		if launchFlags(flags, &o); flags.Parse(args[1:]) == nil {
			return run(version, o, flags)
		}
	}
	root := Root(version)
	root.SetArgs(args)
	return root.Execute()
}

// Root returns the command tree.
func Root(version string) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   program,
		Short: "Run an untrusted command under policies that the kernel enforces",
		Long: `Run an untrusted command under policies that the kernel enforces.
Where this host cannot enforce a policy whole, nothing starts.`,
		Example:                    "  " + program + " run --deny-write .git/hooks --deny-network -- bash",
		SilenceErrors:              true,
		SilenceUsage:               true,
		Version:                    resolveVersion(version),
		Args:                       cobra.ArbitraryArgs,
		RunE:                       unknownSubcommand,
		SuggestionsMinimumDistance: 2,
		DisableFlagsInUseLine:      true,
	}
	root.SetFlagErrorFunc(misuse)
	root.AddCommand(runCommand(version), checkCommand(version), explainCommand(), compileCommand(), verifyCommand(), doctorCommand(version), connectCommand())
	for _, cmd := range root.Commands() {
		completeValues(cmd)
	}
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
