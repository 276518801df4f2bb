package main

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"time"
)

// side is one contestant of a row.
type side struct {
	name string
	// turn does the work once and returns the time that it took.
	turn func() time.Duration
	// floor, if set, is what the work costs anyway, and is subtracted.
	floor *side
	taken []time.Duration
}

// race lets the sides take turns, in a new order each round, for about the given
// number of seconds. The first round only warms caches.
func (s *site) race(seconds int, sides ...*side) {
	sides = slices.Clone(sides)
	for _, one := range sides {
		if one.floor != nil && !slices.Contains(sides, one.floor) {
			sides = append(sides, one.floor)
		}
	}
	for _, one := range sides {
		one.turn()
	}
	least := s.size(5, 1)
	end := time.Now().Add(time.Duration(s.size(seconds*1000, 100)) * time.Millisecond)
	for round := 0; round < least || time.Now().Before(end); round++ {
		for _, i := range rand.Perm(len(sides)) {
			took := sides[i].turn()
			sides[i].taken = append(sides[i].taken, took)
			// The kernel tears namespaces down after their process has been
			// reaped, which must not be charged to whoever comes next.
			time.Sleep(min(time.Millisecond+took/4, 20*time.Millisecond))
		}
	}
}

// time is the median turn, less the floor's.
func (one *side) time() time.Duration {
	sorted := slices.Sorted(slices.Values(one.taken))
	median := (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
	if one.floor != nil {
		median -= one.floor.time()
	}
	return median
}

// process is a side that runs a command, from its start to its exit.
func process(name string, command func() *exec.Cmd) *side {
	return &side{name: name, turn: func() time.Duration {
		cmd := command()
		start := time.Now()
		err := cmd.Run()
		took := time.Since(start)
		if err != nil {
			// Timed runs have no pipes to read, so run it again to hear why.
			must(output(command()))
			check(err)
		}
		return took
	}}
}

func (s *site) program(name string, argv ...string) *side {
	return process(name, func() *exec.Cmd { return s.command(argv...) })
}
