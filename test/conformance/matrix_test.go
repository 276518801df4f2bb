package conformance

import (
	"hash/crc32"
	"testing"

	"agentsuite-provider/test/harness"
)

// Without -short, each test runs in every combination of mode, plan and
// filesystem. Emulated guests run with -short, and take a part of them.

// scaled picks the size of a test.
func scaled(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

// turn is fixed for a test on a kernel, and differs between tests and between kernels.
func turn(t *testing.T) int { return int(crc32.ChecksumIEEE([]byte(t.Name()))>>8) + landlockABI() }

// someModes is harness.EachMode, but takes one mode under -short.
func someModes(t *testing.T, test func(*testing.T, harness.Mode)) {
	modes := harness.Modes()
	if testing.Short() {
		modes = modes[turn(t)%len(modes):][:1]
	}
	inModes(t, modes, test)
}

func inModes(t *testing.T, modes []harness.Mode, test func(*testing.T, harness.Mode)) {
	for _, mode := range modes {
		t.Run(mode.Name, func(t *testing.T) { test(t, mode) })
	}
}

type planTest func(t *testing.T, mode harness.Mode, p project, options []string)

// underPlans runs test under the plan with the least machinery and the one
// with the most; under -short, one of them.
func underPlans(test planTest) func(*testing.T, harness.Mode) {
	return func(t *testing.T, mode harness.Mode) {
		for i, name := range []string{"directory", "everything"} {
			if testing.Short() && i != turn(t)%2 {
				continue
			}
			t.Run(name, func(t *testing.T) {
				p := newProject(t, mode)
				test(t, mode, p, [][]string{denyWrite(p.anchored), p.options("--deny-network")}[i])
			})
		}
	}
}

func eachPlan(t *testing.T, test planTest)  { harness.EachMode(t, underPlans(test)) }
func somePlans(t *testing.T, test planTest) { someModes(t, underPlans(test)) }

// eachFilesystem runs test on each accepted filesystem. Under -short the modes take turns.
func eachFilesystem(t *testing.T, test func(t *testing.T, mode harness.Mode, root string)) {
	modes, first := harness.Modes(), turn(t)
	for i, kind := range []string{"ext4", "tmpfs", "overlay", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			top := newFilesystem(t, kind)
			for j, mode := range modes {
				if testing.Short() && j != (first+i)%len(modes) {
					continue
				}
				t.Run(mode.Name, func(t *testing.T) {
					mode.Populate(t, top+"/"+mode.Name, "./")
					test(t, mode, top+"/"+mode.Name)
				})
			}
		})
	}
}
