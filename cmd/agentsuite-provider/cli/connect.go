package cli

import (
	"os"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/gateway"
)

func connectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "connect HOST PORT",
		Short: "Join the standard streams to a host through the run's gateway",
		Long: `Join standard input and output to HOST:PORT through the gateway of the run that
this process is in, as ssh expects of a ProxyCommand. With no gateway it dials directly.`,
		Example:               "  ssh -o ProxyCommand='agentsuite-provider connect %h %p' git@example.com",
		DisableFlagsInUseLine: true,
		Args:                  operands(2, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			return gateway.Connect(os.Getenv(gateway.AddressVariable), args[0], args[1], os.Stdin, os.Stdout)
		},
	}
}
