package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"agentsuite-provider/vmtest/results"
)

// runMatrix runs every job on its kernels, as many at once as there are processors.
func runMatrix(ctx context.Context, p *payload, timeout time.Duration, update bool) error {
	type boot struct {
		machine
		packages []string
	}
	var boots []boot
	for _, j := range matrix {
		packages, err := p.addTests(ctx, j.packages)
		if err != nil {
			return err
		}
		for _, k := range kernels {
			if j.kernel == "" || j.kernel == k.name {
				boots = append(boots, boot{machine{k.name, j.host, timeout}, packages})
			}
		}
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
	if err := errors.Join(faults...); err != nil {
		return err
	}

	table := hostsTable{}
	for i, b := range boots {
		table.add(b.kernel, ran[i])
	}
	return table.publish(update)
}
