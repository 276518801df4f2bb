package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completeValues keeps a shell from offering files for a flag that takes none.
// The placeholder in a flag's help says what it takes.
func completeValues(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		complete := cobra.NoFileCompletions
		switch placeholder, _ := pflag.UnquoteUsage(f); {
		case placeholder == "", placeholder == "FILE", placeholder == "PATH", placeholder == "FILE[:PROFILE]":
			return
		case placeholder == "DIR":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		case f.Name == "preset":
			complete = cobra.FixedCompletions([]string{"read-only", "workspace", "full-access"}, cobra.ShellCompDirectiveNoFileComp)
		}
		// It fails only for a flag that is unknown or registered twice.
		_ = cmd.RegisterFlagCompletionFunc(f.Name, complete)
	})
}
