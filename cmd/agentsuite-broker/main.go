// Command agentsuite-broker performs a few privileged actions for agents, as a
// policy and an operator's grants allow. It is also the client for both.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/job"
)

// version is set at link time.
var version = "devel"

// Exit statuses, besides those of a job's command.
const (
	exitFailure = 1
	exitDenied  = 3
	exitNoJob   = 125
)

// exitError ends the program with a status, and with a message if it has a cause.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func main() {
	err := newRoot().Execute()
	if err == nil {
		return
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{exitFailure, err}
		if api.ErrorOf(err).Code == api.Denied {
			exit.status = exitDenied
		}
	}
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "agentsuite-broker:", printable(exit.cause.Error()))
	}
	os.Exit(exit.status)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "agentsuite-broker",
		Short:         "Perform a few privileged actions for agents, and deny the rest",
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	group := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, c := range commands {
			c.GroupID = id
			root.AddCommand(c)
		}
	}
	group("host", "On the host:", serveCommand(), checkCommand(), operatorCommand())
	group("agent", "For agents:", agentCommands()...)
	root.AddCommand(&cobra.Command{
		Use: job.Subcommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return job.Launch() },
	})
	return root
}

// parent returns a command that only groups others, and refuses an unknown one.
func parent(name, short string, commands ...*cobra.Command) *cobra.Command {
	c := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(c *cobra.Command, _ []string) error { return c.Help() }}
	c.AddCommand(commands...)
	return c
}
