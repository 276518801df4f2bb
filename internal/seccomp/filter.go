// Package seccomp assembles a list of rules into a seccomp filter.
package seccomp

import (
	"cmp"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Action is what the kernel does with a call.
type Action uint32

// The actions that carry no errno.
const (
	Allow  Action = unix.SECCOMP_RET_ALLOW
	Notify Action = unix.SECCOMP_RET_USER_NOTIF
)

// Fail makes a call fail with errno.
func Fail(errno unix.Errno) Action { return unix.SECCOMP_RET_ERRNO | Action(errno) }

// Test looks at one half of one argument.
type Test struct {
	offset      uint32
	mask, value uint32
	equal       bool
}

// Offsets in struct seccomp_data. Both architectures are little-endian.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// Is tests an int argument, whose upper half the kernel ignores.
func Is(arg int, value uint32) Test { return Masked(arg, ^uint32(0), value) }

// Masked tests some bits of an int argument.
func Masked(arg int, mask, value uint32) Test {
	return Test{offsetArgs + 8*uint32(arg), mask, value, true}
}

// HasAny tests an int argument for any of some flags.
func HasAny(arg int, flags uint32) Test { return Masked(arg, flags, 0).Not() }

// Not reverses a test.
func (t Test) Not() Test {
	t.equal = !t.equal
	return t
}

// Upper moves a test to the argument's upper half.
func (t Test) Upper() Test {
	t.offset += 4
	return t
}

// Rule applies to a call that passes all its tests.
type Rule struct {
	Call   uintptr
	Action Action
	Tests  []Test
}

// On returns a rule.
func On(call uintptr, action Action, tests ...Test) Rule { return Rule{call, action, tests} }

// newestCall is the last system call that has been judged for these filters.
// Anything above it, the x32 calls included, might be a way round them.
const newestCall = unix.SYS_RSEQ_SLICE_YIELD

// Assemble returns a filter in which the first rule that applies decides, and
// other calls are allowed. Foreign ABIs and unknown calls get ENOSYS.
func Assemble(rules []Rule) ([]bpf.RawInstruction, error) {
	rules = slices.Clone(rules)
	slices.SortStableFunc(rules, func(a, b Rule) int { return cmp.Compare(a.Call, b.Call) })
	var calls [][]Rule
	for i, rule := range rules {
		if i == 0 || rule.Call != rules[i-1].Call {
			calls = append(calls, nil)
		}
		calls[len(calls)-1] = append(calls[len(calls)-1], rule)
	}
	return bpf.Assemble(append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: nativeArch, SkipFalse: 2},
		bpf.LoadAbsolute{Off: offsetNumber, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: newestCall, SkipFalse: 1},
		bpf.RetConstant{Val: uint32(Fail(unix.ENOSYS))},
	}, search(calls)...))
}

// search finds the call by bisection. The kernel runs the filter for every
// call number when it installs it, so a short path speeds up the launch too.
func search(calls [][]Rule) []bpf.Instruction {
	if len(calls) > 3 {
		middle := len(calls) / 2
		return slices.Concat(unless(bpf.JumpLessThan, calls[middle][0].Call, search(calls[:middle])), search(calls[middle:]))
	}
	var program []bpf.Instruction
	for _, rules := range calls {
		program = append(program, unless(bpf.JumpEqual, rules[0].Call, decide(rules))...)
	}
	return append(program, bpf.RetConstant{Val: uint32(Allow)})
}

// unless skips body unless the call number meets the condition.
func unless(condition bpf.JumpTest, call uintptr, body []bpf.Instruction) []bpf.Instruction {
	if len(body) <= 255 {
		return append([]bpf.Instruction{bpf.JumpIf{Cond: condition, Val: uint32(call), SkipFalse: uint8(len(body))}}, body...)
	}
	return append([]bpf.Instruction{bpf.JumpIf{Cond: condition, Val: uint32(call), SkipTrue: 1}, bpf.Jump{Skip: uint32(len(body))}}, body...)
}

func decide(rules []Rule) []bpf.Instruction {
	var program []bpf.Instruction
	for _, rule := range rules {
		body := []bpf.Instruction{bpf.RetConstant{Val: uint32(rule.Action)}}
		for _, test := range slices.Backward(rule.Tests) {
			head := []bpf.Instruction{bpf.LoadAbsolute{Off: test.offset, Size: 4}}
			if test.mask != ^uint32(0) {
				head = append(head, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: test.mask})
			}
			jump := bpf.JumpIf{Cond: bpf.JumpEqual, Val: test.value, SkipFalse: uint8(len(body))}
			if !test.equal {
				jump.Cond = bpf.JumpNotEqual
			}
			body = append(append(head, jump), body...)
		}
		if program = append(program, body...); len(rule.Tests) == 0 {
			return program
		}
	}
	return append(program, bpf.RetConstant{Val: uint32(Allow)})
}
