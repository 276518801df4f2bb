package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"agentsuite-provider/vmtest/results"
)

// runMatrix runs every job on its kernels, as many at once as there are processors.
// If only names packages, it leaves the others out.
func runMatrix(ctx context.Context, p *payload, only []string, timeout time.Duration, update bool) error {
	type boot struct {
		machine
		packages []string
	}
	wanted := func(pkg string) bool { return len(only) == 0 || slices.Contains(only, pkg) }
	var boots []boot
	for _, j := range matrix {
		chosen := slices.DeleteFunc(slices.Clone(j.packages), func(pkg string) bool { return !wanted(pkg) })
		if len(chosen) == 0 {
			continue
		}
		packages, err := p.addTests(ctx, chosen)
		if err != nil {
			return err
		}
		for _, k := range kernels {
			if j.kernel == "" || j.kernel == k.name {
				boots = append(boots, boot{machine{k.name, j.host, timeout}, packages})
			}
		}
	}

	if len(boots) == 0 {
		return fmt.Errorf("no job of the matrix names any of %q", only)
	}

	var running sync.WaitGroup
	faults := make([]error, len(boots))
	ran := make([][]results.Package, len(boots))
	slots := make(chan struct{}, runtime.NumCPU())
	for i, b := range boots {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			var out bytes.Buffer
			start := time.Now()
			ran[i], faults[i] = b.test(ctx, p, b.packages, testOptions{short: true}, &out)
			fmt.Fprintf(&out, "guest\t%v\t%v\n", b.machine, time.Since(start).Round(time.Second))
			_, _ = out.WriteTo(os.Stdout)
		})
	}
	running.Wait()
	if err := errors.Join(faults...); err != nil || !wanted(hostsTests) {
		return err
	}

	table := hostsTable{}
	for i, b := range boots {
		table.add(b.kernel, ran[i])
	}
	return table.publish(update)
}
