package main

import (
	"fmt"
	"os/signal"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/files"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/broker/server"
)

func maxTTLFlag(c *cobra.Command, ttl *time.Duration) {
	c.Flags().DurationVar(ttl, "max-ttl", 8*time.Hour, "the most that grant.max_ttl_minutes may be")
}

func serveCommand() *cobra.Command {
	var (
		config   server.Config
		agents   []string
		operator string
	)
	c := &cobra.Command{Use: "serve --agent USER…", Short: "Serve agents and operators", Args: cobra.NoArgs}
	flags := c.Flags()
	flags.StringArrayVar(&agents, "agent", nil, "a `USER` who is an agent; repeat it for each")
	flags.StringVar(&operator, "operator", "0", "a `USER` who is an operator besides root")
	flags.StringVar(&config.PolicyFile, "policy", "/etc/agentsuite-broker/policy.yaml", "the policy `FILE`")
	flags.StringVar(&config.StateDir, "state", "/var/lib/agentsuite-broker", "the `DIR` for grants, the journal and the audit trail")
	flags.StringVar(&config.AgentSocket, "agent-socket", api.AgentSocket, "the `PATH` of the agents' socket")
	flags.StringVar(&config.OperatorSocket, "operator-socket", api.OperatorSocket, "the `PATH` of the operators' socket")
	flags.StringVar(&config.DockerSocket, "docker-socket", "/run/docker.sock", "the `PATH` of the Docker engine's socket")
	flags.StringVar(&config.Ceiling, "ceiling", "", "the `DIR` inside which roots can be delegated (default: none can)")
	maxTTLFlag(c, &config.MaxTTL)
	c.RunE = func(c *cobra.Command, _ []string) (err error) {
		for _, name := range []*string{&config.PolicyFile, &config.StateDir, &config.AgentSocket, &config.OperatorSocket, &config.DockerSocket, &config.Ceiling} {
			if *name == "" && name == &config.Ceiling {
				continue
			}
			if *name, err = filepath.Abs(*name); err != nil {
				return err
			}
		}
		config.Agents = make([]uint32, len(agents))
		for i, name := range agents {
			if config.Agents[i], err = uidOf(name); err != nil {
				return err
			}
		}
		if config.Operator, err = uidOf(operator); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(c.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		return server.Run(ctx, config)
	}
	return c
}

func uidOf(name string) (uint32, error) {
	if account, err := user.Lookup(name); err == nil {
		name = account.Uid
	}
	uid, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("there is no user %q in /etc/passwd; create it, or give a uid", name)
	}
	return uint32(uid), nil
}

func checkCommand() *cobra.Command {
	host := policy.Host{CheckRoot: files.CheckRoot}
	c := &cobra.Command{Use: "check FILE", Short: "Validate a policy and print what it grants", Args: cobra.ExactArgs(1)}
	maxTTLFlag(c, &host.MaxTTL)
	c.RunE = func(_ *cobra.Command, args []string) error {
		text, err := policy.ReadFile(args[0])
		if err != nil {
			return err
		}
		p, err := policy.Parse(args[0], text, host)
		if err != nil {
			return err
		}
		return printPolicy(api.Policy{Grants: p.Describe()})
	}
	return c
}
