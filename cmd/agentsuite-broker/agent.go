package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"agentsuite-provider/internal/broker/api"
)

func agentCommands() []*cobra.Command {
	n := agentConnection()
	return []*cobra.Command{
		fileCommand(n), serviceCommand(n), containerCommand(n), runCommand(n), jobCommand(n), requestCommand(n),
		command(n, "grants", "List your grants and pending requests", api.GrantList, none, printGrants),
		command(n, "revoke ID", "Give up a grant or a request", api.GrantRevoke, byID, silent),
		command(n, "policy", "Print what the active policy grants", api.PolicyShow, none, printPolicy),
	}
}

// absolute resolves a relative path here, since the broker takes no other kind.
func absolute(name string) string {
	if full, err := filepath.Abs(name); err == nil && !filepath.IsAbs(name) && name != "" {
		return full
	}
	return name
}

func fileCommand(n *connection) *cobra.Command {
	byPath := func(args []string) (api.Path, error) { return api.Path{Path: absolute(args[0])}, nil }
	between := func(args []string) (api.Transfer, error) {
		return api.Transfer{From: absolute(args[0]), To: absolute(args[1])}, nil
	}
	var recursive bool
	remove := command(n, "remove PATH", "Remove a file or an empty directory", api.FileRemove, func(args []string) (api.Remove, error) {
		return api.Remove{Path: absolute(args[0]), Recursive: recursive}, nil
	}, silent)
	remove.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove a whole tree")
	return parent("file", "Read and change files inside your roots",
		command(n, "read PATH", "Print a file", api.FileRead, byPath, printContent),
		command(n, "list PATH", "List a directory", api.FileList, byPath, printJSON),
		command(n, "stat PATH", "Print a file's metadata", api.FileStat, byPath, printJSON),
		command(n, "hash PATH", "Print a file's SHA-256", api.FileHash, byPath, printJSON),
		command(n, "write PATH", "Replace or create a file with standard input", api.FileWrite, func(args []string) (api.Write, error) {
			// One byte more than the limit is enough for the broker to refuse it.
			content, err := io.ReadAll(io.LimitReader(os.Stdin, api.MaxContent+1))
			return api.Write{Path: absolute(args[0]), Content: content}, err
		}, silent),
		command(n, "patch PATH OLD NEW", "Replace the one occurrence of a text", api.FilePatch, func(args []string) (api.Patch, error) {
			return api.Patch{Path: absolute(args[0]), Old: args[1], New: args[2]}, nil
		}, silent),
		command(n, "mkdir PATH", "Create a directory and those above it", api.FileMkdir, byPath, silent),
		command(n, "copy FROM TO", "Copy a file", api.FileCopy, between, silent),
		command(n, "move FROM TO", "Rename a file or a directory", api.FileMove, between, silent),
		remove,
		command(n, "chmod MODE PATH", "Set permissions, in octal", api.FileChmod, func(args []string) (api.Chmod, error) {
			return api.Chmod{Mode: args[0], Path: absolute(args[1])}, nil
		}, silent),
		command(n, "chown USER[:GROUP] PATH", "Set the owner", api.FileChown, func(args []string) (api.Chown, error) {
			return api.Chown{Owner: args[0], Path: absolute(args[1])}, nil
		}, silent),
	)
}

func serviceCommand(n *connection) *cobra.Command {
	c := parent("service", "Inspect and manage systemd units",
		command(n, "list", "List the units that you may inspect", api.ServiceList, none, printJSON),
		command(n, "status UNIT", "Print a unit's state", api.ServiceStatus, byName, printJSON),
		logsCommand(n, "UNIT", api.ServiceLogs))
	addChanges(c, n, "UNIT", api.ServiceStart, api.ServiceStop, api.ServiceRestart, api.ServiceReload, api.ServiceEnable, api.ServiceDisable)
	return c
}

func containerCommand(n *connection) *cobra.Command {
	c := parent("container", "Inspect and manage Docker containers",
		command(n, "list", "List the containers that you may inspect", api.ContainerList, none, printJSON),
		command(n, "inspect NAME", "Print a container's state", api.ContainerInspect, byName, printJSON),
		logsCommand(n, "NAME", api.ContainerLogs))
	addChanges(c, n, "NAME", api.ContainerStart, api.ContainerStop, api.ContainerRestart)
	return c
}

func addChanges[State any](c *cobra.Command, n *connection, argument string, ops ...api.Op[api.Named, State]) {
	for _, op := range ops {
		noun, verb, _ := strings.Cut(op.Name, ".")
		short := strings.ToUpper(verb[:1]) + verb[1:] + " a " + noun + " and print its state"
		c.AddCommand(command(n, verb+" "+argument, short, op, byName, printJSON))
	}
}

func logsCommand(n *connection, argument string, op api.Op[api.Logs, api.Content]) *cobra.Command {
	var lines uint16
	c := command(n, "logs "+argument, "Print the end of its log", op, func(args []string) (api.Logs, error) {
		return api.Logs{Name: args[0], Lines: lines}, nil
	}, printContent)
	c.Flags().Uint16VarP(&lines, "lines", "n", 100, "how many lines")
	return c
}
