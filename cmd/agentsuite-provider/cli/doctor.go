package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/doctor"
	"agentsuite-provider/internal/escape"
)

func doctorCommand(version string) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [--json]",
		Short: "Show what this host can cover, and how to mend the rest",
		Long: `Check a sample policy for each capability, with and without privilege. Run it
with sudo to see both. It exits 125 if you, as you are now, lack any capability.`,
		DisableFlagsInUseLine: true,
		Args:                  operands(0, 0),
		RunE: func(*cobra.Command, []string) error {
			d, err := doctor.Examine(resolveVersion(version))
			if err != nil {
				return err
			}
			if asJSON {
				err = write(escape.JSON(d))
			} else {
				err = write(diagnosisPage(d), nil)
			}
			if uncovered := d.Uncovered(); len(uncovered) > 0 {
				return fmt.Errorf("started like this, a run cannot cover %s", strings.Join(uncovered, ", "))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func diagnosisPage(d doctor.Diagnosis) page {
	var p page
	p.line(describeHost(d.Kernel, d.LandlockABI, d.Privileged))
	finding := func(mode string, f doctor.Finding) {
		p.line("  ", mode, ": ", string(f.Status))
		p.words("    by", f.Mechanisms)
		if f.Cause != "" {
			p.field("    cause", f.Cause)
			p.field("    remedy", f.Remedy)
		}
	}
	for _, c := range d.Capabilities {
		p.line()
		p.line(c.Name)
		finding("with privilege", c.WithPrivilege)
		finding("without privilege", c.WithoutPrivilege)
	}
	return p
}
