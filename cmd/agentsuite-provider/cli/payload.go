package cli

import (
	"github.com/spf13/cobra"

	"agentsuite-provider/internal/load"
)

func compileCommand() *cobra.Command {
	var o load.Options
	cmd := &cobra.Command{
		Use:   "compile POLICY",
		Short: "Print the ProviderPayload of one policy",
		Long: `Print the ProviderPayload of one AgentSuite policy on standard output.
A FILE by itself stands for --policy FILE. The host is not consulted.`,
		Example: `  agentsuite-provider compile --policy policy.json --admin site.json > files.json
  agentsuite-provider compile --allow-tcp 192.0.2.10:443 > network.json`,
		DisableFlagsInUseLine: true,
		Args:                  operands(0, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			o.Policies = append(o.Policies, args...)
			payload, err := load.Payload(o)
			if err != nil {
				return err
			}
			// Base64 and verified constants, so there is nothing to escape.
			data, err := payload.MarshalJSON()
			return write(append(data, '\n'), err)
		},
	}
	contractFlags(cmd.Flags(), &o)
	return cmd
}

func verifyCommand() *cobra.Command {
	var o load.Options
	cmd := &cobra.Command{
		Use:   "verify PAYLOAD",
		Short: "Verify a ProviderPayload",
		Long: `Verify that a payload's digest matches its bytes, and that they are a valid,
canonical policy. Success is silent. It proves identity, not enforcement: see check.`,
		Example:               "  agentsuite-provider verify files.json",
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			o.Payloads = append(o.Payloads, args...)
			return operands(1, 1)(cmd, o.Payloads)
		},
		RunE: func(*cobra.Command, []string) error {
			_, err := load.Payload(o)
			return err
		},
	}
	cmd.Flags().Var(many{&o.Payloads}, "payload", "the same as `FILE` by itself")
	digestFlag(cmd.Flags(), &o)
	return cmd
}
