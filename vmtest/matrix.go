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
)

// runMatrix runs every job on its kernels, as many at once as there are processors.
func runMatrix(ctx context.Context, p *payload, timeout time.Duration) error {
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
	slots := make(chan struct{}, runtime.NumCPU())
	for i, b := range boots {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			var out bytes.Buffer
			start := time.Now()
			_, faults[i] = b.test(ctx, p, b.packages, testOptions{short: true}, &out)
			fmt.Fprintf(&out, "guest\t%v\t%v\n", b.machine, time.Since(start).Round(time.Second))
			_, _ = out.WriteTo(os.Stdout)
		})
	}
	running.Wait()
	return errors.Join(faults...)
}
