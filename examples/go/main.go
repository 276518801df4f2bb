// Command go wraps a command in the provider, with the payload and the report
// on pipes.
//
//	go run ./examples/go PAYLOAD COMMAND [ARG...]
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"syscall"
)

type report struct {
	Status   string
	PID      int
	Policies []struct{ Digest string }
	Refusal  struct{ Code, Cause, Remedy string }
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: PAYLOAD COMMAND [ARG...]")
	}
	payload, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	status, err := confine(payload, os.Args[2:])
	if err != nil {
		log.Fatal(err)
	}
	if status.Signaled() {
		os.Exit(128 + int(status.Signal()))
	}
	os.Exit(status.ExitStatus())
}

// confine returns the command's wait status, or an error if it never started.
func confine(payload []byte, argv []string) (syscall.WaitStatus, error) {
	payloadIn, payloadOut, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer closeAll(payloadIn, payloadOut)
	reportIn, reportOut, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer closeAll(reportIn, reportOut)

	cmd := exec.Command("agentsuite-provider", append([]string{"run", "--payload", "/dev/fd/3", "--report", "/dev/fd/4", "--"}, argv...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{payloadIn, reportOut}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	closeAll(payloadIn, reportOut)
	// If the provider refuses before it has read everything, its report says why.
	_, _ = payloadOut.Write(payload)
	closeAll(payloadOut)

	var r report
	readErr := json.NewDecoder(reportIn).Decode(&r)
	if r.Status == "enforced" {
		log.Printf("enforced %s on process %d", r.Policies[0].Digest, r.PID)
	}
	switch err := cmd.Wait(); {
	case cmd.ProcessState == nil:
		return 0, err
	case readErr != nil:
		return 0, fmt.Errorf("no report: %w", readErr)
	case r.Status != "enforced":
		return 0, fmt.Errorf("refused (%s): %q", r.Refusal.Code, r.Refusal.Cause)
	}
	return cmd.ProcessState.Sys().(syscall.WaitStatus), nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
