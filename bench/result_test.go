package main

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func took(name string, floor *side, milliseconds ...time.Duration) *side {
	one := &side{name: name, floor: floor}
	for _, ms := range milliseconds {
		one.taken = append(one.taken, ms*time.Millisecond)
	}
	return one
}

func TestVerdicts(t *testing.T) {
	bare := took("bare", nil, 1, 1, 90)
	ours, theirs := took("", bare, 500, 2, 4, 1), took("peer", bare, 5)
	for _, c := range []struct {
		got  result
		want string
	}{
		{versus("w", ours, theirs, 0.5), "| 2.00 ms | peer: 4.00 ms | 0.500 | ≤ 0.5 | 4 | met |"},
		{versus("w", ours, theirs, 0.49), "| ≤ 0.49 | 4 | **missed** |"},
		{versus("w", ours, theirs, 0), "| 0.500 |  | 4 |  |"},
		{versus("w", took("", bare, 0), theirs, 1), "**missed**"},
		{rateVersus("w", theirs, ours, 1, "x", 0.5), "| 250 x/s | : 500 x/s | 0.500 | ≥ 0.5 | 1 | met |"},
		{rateVersus("w", theirs, ours, 1, "x", 0.97), "**missed**"},
		{memoryWithin("w", 4097, 4), "**missed**"},
		{result(*attempt(func() { check(errors.New("a|b\nc")) })), `**failed:** a\|b c |`},
	} {
		if got := table([]result{c.got}); !strings.Contains(got, c.want) {
			t.Errorf("want %q in\n%s", c.want, got)
		}
	}
}

func TestSidesAndTheirFloorTakeEqualTurns(t *testing.T) {
	counting := func(floor *side) *side {
		var turns time.Duration
		return &side{floor: floor, turn: func() time.Duration { turns++; return turns }}
	}
	floor := counting(nil)
	a, b := counting(floor), counting(floor)
	new(site).race(0, a, b)
	for _, one := range []*side{a, b, floor} {
		if len(one.taken) != 5 || one.taken[0] != 2 {
			t.Errorf("got turns %v, want five after one to warm up", one.taken)
		}
	}
}

func TestLargestPolicyIsJustWithinTheLimit(t *testing.T) {
	if size := len(policyOfSize(4 << 20)); size > 4<<20 || size < 4<<20-2048 {
		t.Errorf("%d bytes", size)
	}
}
