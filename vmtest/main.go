// Command vmtest runs the project's tests, or any command, on other kernels
// under QEMU. Run it from the root of the checkout:
//
//	go run ./vmtest matrix
//	go run ./vmtest test --kernel 6.1 --run TestName ./test/conformance
//	go run ./vmtest exec --host systemd 'systemctl status'
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The guests' ordinary users must be able to read the payload.
	syscall.Umask(0o022)

	root := &cobra.Command{
		Use:           "vmtest",
		Short:         "Run tests and commands on other kernels, under QEMU",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			if _, err := os.Stat("vmtest/guest"); err != nil {
				return fmt.Errorf("run from the root of the checkout: %w", err)
			}
			// Debian leaves mke2fs and depmod off an ordinary user's PATH.
			return os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
		},
	}
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(fetchCommand(), matrixCommand(), testCommand(), execCommand())
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "vmtest:", err)
		os.Exit(1)
	}
}

func fetchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "fetch",
		Short: "Fill the cache of kernels and images; the other commands do so when they need to",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, k := range kernels {
				if _, err := imagesFor(cmd.Context(), k.name); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func matrixCommand() *cobra.Command {
	var timeout time.Duration
	var update bool
	cmd := &cobra.Command{
		Use:   "matrix [PACKAGE...]",
		Short: "Run every job of the matrix, or only its runs of some packages",
		RunE: withPayload(func(ctx context.Context, p *payload, only []string) error {
			return runMatrix(ctx, p, only, timeout, update)
		}),
	}
	timeoutFlag(cmd, &timeout)
	cmd.Flags().BoolVar(&update, "update", false, "write the results to "+hostsDoc+" instead of comparing them with it")
	return cmd
}

func testCommand() *cobra.Command {
	var m machine
	var opts testOptions
	cmd := &cobra.Command{
		Use:   "test PACKAGE...",
		Short: "Run the tests of some packages in one guest",
		Args:  cobra.MinimumNArgs(1),
		RunE: withPayload(func(ctx context.Context, p *payload, patterns []string) error {
			packages, err := p.addTests(ctx, patterns)
			if err != nil {
				return err
			}
			_, err = m.test(ctx, p, packages, opts, os.Stdout)
			return err
		}),
	}
	machineFlags(cmd, &m)
	cmd.Flags().StringVar(&opts.run, "run", "", "run only the tests that match this regular expression")
	cmd.Flags().BoolVar(&opts.short, "short", true, "pass -short to the tests")
	cmd.Flags().BoolVarP(&opts.verbose, "verbose", "v", false, "show all output as it comes")
	return cmd
}

func execCommand() *cobra.Command {
	var m machine
	var files []string
	cmd := &cobra.Command{
		Use:   "exec SCRIPT",
		Short: "Run a bash script as root in one guest",
		Args:  cobra.MinimumNArgs(1),
		RunE: withPayload(func(ctx context.Context, p *payload, words []string) error {
			for _, file := range files {
				if err := p.addFile(ctx, file); err != nil {
					return err
				}
			}
			status, err := m.run(ctx, p, strings.Join(words, " "), os.Stdout)
			if status != 0 {
				return errors.Join(err, fmt.Errorf("the script exited with %d", status))
			}
			return err
		}),
	}
	machineFlags(cmd, &m)
	cmd.Flags().StringArrayVar(&files, "file", nil, "copy this file to /vmtest/bin, which is on the guest's PATH")
	return cmd
}

func machineFlags(cmd *cobra.Command, m *machine) {
	cmd.Flags().StringVar(&m.kernel, "kernel", kernels[0].name, "a kernel of the table, or the path of an image")
	cmd.Flags().StringVar(&m.host, "host", "plain", "how to boot: plain, systemd, no-landlock or cgroup-v1")
	timeoutFlag(cmd, &m.timeout)
}

func timeoutFlag(cmd *cobra.Command, timeout *time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", 9*time.Minute, "fail a guest that takes longer")
}

func withPayload(do func(context.Context, *payload, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := newPayload(cmd.Context())
		if err != nil {
			return err
		}
		defer p.remove()
		return do(cmd.Context(), p, args)
	}
}
