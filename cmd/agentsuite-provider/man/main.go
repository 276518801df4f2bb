// Command man prints the provider's manual page, made from its real commands
// and flags. It is a program of its own so that no launch pays for it.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"agentsuite-provider/cmd/agentsuite-provider/cli"
)

func main() {
	if _, err := os.Stdout.WriteString(manual(cli.Root(""))); err != nil {
		log.Fatal(err)
	}
}

func manual(root *cobra.Command) string {
	var page strings.Builder
	add := func(format string, texts ...string) {
		for _, text := range texts {
			format = strings.Replace(format, "%s", roff(text), 1)
		}
		page.WriteString(format + "\n")
	}
	add(".TH AGENTSUITE\\-PROVIDER 1 \"\" agentsuite\\-provider \"User Commands\"\n.nh\n.ad l")
	add(".SH NAME\n%s \\- %s", root.Name(), strings.ToLower(root.Short))
	add(".SH SYNOPSIS\n.nf")
	for _, cmd := range root.Commands() {
		add("\\fB%s\\fR %s", root.Name(), cmd.Use)
	}
	add(".fi\n.SH DESCRIPTION\n%s\n.SH COMMANDS", root.Long)
	var flags []*pflag.Flag
	takers := map[string][]string{}
	for _, cmd := range root.Commands() {
		add(".SS %s\n%s", cmd.Name(), cmd.Long)
		if cmd.Example != "" {
			add(".PP\n.nf\n%s\n.fi", cmd.Example)
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if takers[f.Name] == nil {
				flags = append(flags, f)
			}
			takers[f.Name] = append(takers[f.Name], cmd.Name())
		})
	}
	add(".SH OPTIONS")
	for _, f := range flags {
		value, usage := pflag.UnquoteUsage(f)
		add(".TP\n\\fB%s\\fR \\fI%s\\fR\n%s", "--"+f.Name, value, fmt.Sprintf("%s [%s]", usage, strings.Join(takers[f.Name], ", ")))
	}
	add(".SH SEE ALSO\n.BR landlock (7),\n.BR namespaces (7),\n.BR seccomp (2)")
	add(".PP\n%s", "The policy formats, the report, the log and the systemd unit are described in\nshare/doc/agentsuite-provider/docs, under the prefix that holds this program.")
	return page.String()
}

// roff keeps text from being read as requests or escapes.
func roff(text string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n.", "\n\\&.", "%", `\&%\&`).Replace(text)
}
