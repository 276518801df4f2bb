package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/broker/api"
)

// commandFlags adds the flags of a job, and returns what builds its request.
func commandFlags(c *cobra.Command) func(args []string) (api.Command, error) {
	var (
		request api.Command
		runtime time.Duration
	)
	flags := c.Flags()
	flags.StringVar(&request.Dir, "cwd", ".", "the `DIR` to start in")
	flags.BoolVar(&request.Admin, "admin", false, "run as uid 0, under a shell.admin grant")
	flags.DurationVar(&runtime, "runtime", 0, "a time limit below the policy's")
	flags.Uint64Var(&request.MemoryBytes, "memory", 0, "a memory limit below the policy's, in `BYTES`")
	flags.Uint32Var(&request.Tasks, "tasks", 0, "a limit on processes and threads below the policy's")
	return func(args []string) (_ api.Command, err error) {
		request.Command, request.Dir = args[0], absolute(request.Dir)
		request.RuntimeSeconds, err = seconds("--runtime", runtime)
		return request, err
	}
}

func jobCommand(n *connection) *cobra.Command {
	var build func([]string) (api.Command, error)
	start := command(n, "start COMMAND", "Start a shell job and print its id", api.JobStart,
		func(args []string) (api.Command, error) { return build(args) },
		func(j api.Job) error { return printLine(j.ID) })
	build = commandFlags(start)
	var wait uint8
	status := command(n, "status ID", "Print a job's state", api.JobStatus, func(args []string) (api.Wait, error) {
		return api.Wait{ID: args[0], Seconds: wait}, nil
	}, printJSON)
	status.Flags().Uint8Var(&wait, "wait", 0, "first wait this many `SECONDS` for its end, up to 60")
	return parent("job", "Start and follow shell jobs in the background", start, status,
		command(n, "output ID", "Print a job's output so far", api.JobOutput, byID, printContent),
		command(n, "cancel ID", "End a job", api.JobCancel, byID, printJSON))
}

func runCommand(n *connection) *cobra.Command {
	c := &cobra.Command{Use: "run COMMAND", Short: "Run a shell job, print its output and exit with its status", Args: cobra.ExactArgs(1)}
	n.addFlags(c, api.JobStart.Traits)
	build := commandFlags(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		request, err := build(args)
		var job api.Job
		if err == nil {
			job, err = runJob(c.Context(), n, request)
		}
		switch {
		case err != nil:
			return exitError{exitNoJob, err}
		case job.ExitStatus == nil:
			return exitError{exitNoJob, errors.New("the job was ended: " + job.Detail)}
		}
		return exitError{status: *job.ExitStatus}
	}
	return c
}

func runJob(ctx context.Context, n *connection, request api.Command) (api.Job, error) {
	interrupted, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	job, err := call(ctx, n, api.JobStart, request)
	if err != nil {
		return job, err
	}
	id := api.ID{ID: job.ID}
	for err == nil && job.State == api.Running {
		job, err = call(interrupted, n, api.JobStatus, api.Wait{ID: id.ID, Seconds: 60})
	}
	if interrupted.Err() != nil {
		stop()
		job, err = call(ctx, n, api.JobCancel, id)
	}
	if err != nil {
		return job, fmt.Errorf("job %s: %w", id.ID, err)
	}
	output, err := call(ctx, n, api.JobOutput, id)
	if err != nil {
		return job, fmt.Errorf("job %s: %w", id.ID, err)
	}
	if n.json {
		return job, printJSON(struct {
			Job    api.Job     `json:"job"`
			Output api.Content `json:"output"`
		}{job, output})
	}
	return job, printContent(output)
}
