package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/escape"
	"agentsuite-provider/internal/explain"
	"agentsuite-provider/internal/runner"
)

func explainCommand() *cobra.Command {
	var o runner.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain POLICY... PATH|HOST:PORT",
		Short: "Show the verdict for a path or an endpoint, and the rule behind it",
		Long: `Show the verdict for a path or an endpoint, and the rule behind it. A word with
a colon and no slash is an endpoint. No name is looked up and nothing is dialled.
The exit status is 0 whatever the verdict.`,
		Example: `  agentsuite-provider explain --payload files.json .git/hooks/pre-commit
  agentsuite-provider explain --payload network.json 192.0.2.10:443`,
		DisableFlagsInUseLine: true,
		Args:                  operands(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := runner.Plan(o)
			if err != nil {
				return err
			}
			answer, err := explain.Target(p, args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return write(escape.JSON(answer))
			}
			return write(answerPage(answer), nil)
		},
	}
	planFlags(cmd.Flags(), &o)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func answerPage(a explain.Answer) page {
	var p page
	p.line(a.Target)
	for _, v := range a.Verdicts {
		text := "denied"
		if v.Allowed {
			text = "allowed"
		}
		if v.Rule != "" {
			text += fmt.Sprintf(" by %s: %s", v.Policy, v.Rule)
		}
		p.field("  "+v.Operation, text)
	}
	p.field("  note", a.Notes...)
	return p
}
