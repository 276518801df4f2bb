package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"agentsuite-provider/cmd/agentsuite-provider/cli"
)

func TestEveryFlagIsInTheManualAndTheReference(t *testing.T) {
	reference, err := os.ReadFile("../../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	root := cli.Root("")
	page := manual(root)
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !strings.Contains(page, `\fB`+roff("--"+f.Name)+`\fR`) || !strings.Contains(string(reference), "`--"+f.Name) {
				t.Errorf("%s --%s is not documented", cmd.Name(), f.Name)
			}
		})
	}
}
