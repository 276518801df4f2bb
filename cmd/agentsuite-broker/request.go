package main

import (
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/broker/api"
)

func requestCommand(n *connection) *cobra.Command {
	var (
		ask       api.Ask
		ttl       time.Duration
		permanent bool
	)
	c := command(n, "request", "Ask an operator for more authority, and print the request's id", api.GrantRequest,
		func([]string) (_ api.Ask, err error) {
			if ask.Root != "" && ttl == 0 && !permanent {
				return ask, fmt.Errorf("a root needs --ttl or --permanent")
			}
			if ask.Root, ask.File = absolute(ask.Root), absolute(ask.File); len(ask.Capabilities) > 0 {
				ask.Access = ""
			}
			ask.TTLSeconds, err = seconds("--ttl", ttl)
			return ask, err
		},
		func(g api.Grant) error { return printLine(g.ID) })
	flags := c.Flags()
	flags.StringSliceVar(&ask.Capabilities, "capability", nil, "a capability's `NAME`, or full for the preset; repeat it for each")
	flags.StringVar(&ask.Root, "root", "", "a further root `DIR`")
	flags.StringVar(&ask.File, "file", "", "the `PATH` of a protected file")
	flags.StringVar(&ask.Access, "access", api.AccessRead, "read or work, for a root or a file")
	flags.DurationVar(&ttl, "ttl", 0, "how long it lasts from approval")
	flags.BoolVar(&permanent, "permanent", false, "keep the root until it is revoked")
	flags.StringVar(&ask.Reason, "reason", "", "what the operator should know")
	c.MarkFlagsOneRequired("capability", "root", "file")
	c.MarkFlagsMutuallyExclusive("capability", "root", "file")
	c.MarkFlagsMutuallyExclusive("capability", "access")
	c.MarkFlagsMutuallyExclusive("permanent", "ttl")
	c.MarkFlagsMutuallyExclusive("permanent", "file")
	return c
}

// seconds never rounds, because zero means a default or no end.
func seconds(flag string, d time.Duration) (uint32, error) {
	if d < 0 || d%time.Second != 0 || d/time.Second > math.MaxUint32 {
		return 0, fmt.Errorf("%s %v is not a usable whole number of seconds", flag, d)
	}
	return uint32(d / time.Second), nil
}
