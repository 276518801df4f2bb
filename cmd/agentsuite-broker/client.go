package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/broker/api"
)

// connection holds the flags that say where and how a command calls the broker.
type connection struct {
	// socket starts as the default.
	socket     string
	invocation string
	json       bool
}

func agentConnection() *connection {
	return &connection{socket: cmp.Or(os.Getenv("AGENTSUITE_BROKER_SOCKET"), api.AgentSocket)}
}

func operatorConnection() *connection {
	return &connection{socket: cmp.Or(os.Getenv("AGENTSUITE_BROKER_OPERATOR_SOCKET"), api.OperatorSocket)}
}

func (n *connection) addFlags(c *cobra.Command, op api.Traits) {
	c.Flags().StringVar(&n.socket, "socket", n.socket, "the `PATH` of the broker's socket")
	c.Flags().BoolVar(&n.json, "json", false, "print the broker's answer as JSON")
	if op.Mutation {
		c.Flags().StringVar(&n.invocation, "id", "", "the invocation `ID`; a repeat under it is not performed again (default: a new one)")
	}
}

func call[Request api.Subject, Result any](ctx context.Context, n *connection, op api.Op[Request, Result], request Request) (Result, error) {
	if op.Mutation && n.invocation == "" {
		n.invocation = rand.Text()
	}
	result, err := op.Call(ctx, api.NewClient(n.socket), n.invocation, request)
	if _, answered := errors.AsType[*api.Error](err); err != nil && !answered && op.Mutation {
		err = fmt.Errorf("%w; repeat the command with --id %s to learn the outcome", err, n.invocation)
	}
	return result, err
}

// command returns the command for one operation. Each word of use after the
// first is one argument.
func command[Request api.Subject, Result any](n *connection, use, short string, op api.Op[Request, Result],
	build func(args []string) (Request, error), show func(Result) error,
) *cobra.Command {
	c := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(len(strings.Fields(use)) - 1)}
	n.addFlags(c, op.Traits)
	c.RunE = func(c *cobra.Command, args []string) error {
		request, err := build(args)
		if err != nil {
			return err
		}
		result, err := call(c.Context(), n, op, request)
		if err != nil {
			return err
		}
		if n.json {
			return printJSON(result)
		}
		return show(result)
	}
	return c
}

func none([]string) (api.None, error) { return api.None{}, nil }

func byID(args []string) (api.ID, error) { return api.ID{ID: args[0]}, nil }

func byName(args []string) (api.Named, error) { return api.Named{Name: args[0]}, nil }
