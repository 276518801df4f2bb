package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"agentsuite-provider/vmtest/images"
	"agentsuite-provider/vmtest/qemu"
)

// A machine is a kernel, by its name in the table or its path, and a way to boot it.
type machine struct {
	kernel  string
	host    string
	timeout time.Duration
}

func (m machine) String() string { return m.kernel + " " + m.host }

// run boots the machine with a payload, and returns the exit status of a bash script.
func (m machine) run(ctx context.Context, p *payload, script string, out io.Writer) (int, error) {
	cmdline, ok := hosts[m.host]
	if !ok {
		return 0, fmt.Errorf("no host %q; there are %s", m.host, strings.Join(slices.Sorted(maps.Keys(hosts)), ", "))
	}
	set, err := imagesFor(ctx, m.kernel)
	if err != nil {
		return 0, err
	}
	disk, err := p.disk(ctx, script)
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.Remove(disk) }()

	ctx, cancel := context.WithTimeoutCause(ctx, m.timeout, fmt.Errorf("no result after %v", m.timeout))
	defer cancel()
	return qemu.Guest{Set: set, Payload: disk, Cmdline: cmdline + " VMTEST_HOST=" + m.host}.Run(ctx, out)
}

func imagesFor(ctx context.Context, name string) (images.Set, error) {
	for _, k := range kernels {
		if k.name == name {
			return images.Debian(ctx, k.metapackage)
		}
	}
	set, err := images.Local(ctx, name)
	if err != nil {
		return set, fmt.Errorf("kernel %q is not in the table, and as a path: %w", name, err)
	}
	return set, nil
}
