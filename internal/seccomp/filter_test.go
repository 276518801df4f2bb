package seccomp

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// run evaluates a filter on the words of a struct seccomp_data. The virtual
// machine loads big-endian, as for packets.
func run(t rapid.TB, rules []Rule, words [16]uint32) Action {
	raw, err := Assemble(rules)
	if err != nil {
		t.Fatal(err)
	}
	program, _ := bpf.Disassemble(raw)
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := binary.Append(nil, binary.BigEndian, words)
	action, err := vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return Action(action)
}

func TestTheFirstRuleThatAppliesDecides(t *testing.T) {
	small := rapid.Uint32Range(0, 3)
	test := rapid.Custom(func(t *rapid.T) Test {
		arg, value := rapid.IntRange(0, 5).Draw(t, "arg"), small.Draw(t, "value")
		return rapid.SampledFrom([]Test{Is(arg, value), Is(arg, value).Not(), Is(arg, value).Upper(), HasAny(arg, value)}).Draw(t, "test")
	})
	rule := rapid.Custom(func(t *rapid.T) Rule {
		return On(rapid.UintptrRange(0, 40).Draw(t, "call"), Fail(unix.Errno(rapid.IntRange(1, 99).Draw(t, "errno"))), rapid.SliceOfN(test, 0, 3).Draw(t, "tests")...)
	})
	rapid.Check(t, func(t *rapid.T) {
		// Enough rules, at times, to need long jumps.
		rules := rapid.SliceOfN(rule, rapid.SampledFrom([]int{0, 150}).Draw(t, "least"), 200).Draw(t, "rules")
		words := [16]uint32{rapid.Uint32Range(0, 41).Draw(t, "call"), nativeArch}
		copy(words[4:], rapid.SliceOfN(small, 12, 12).Draw(t, "args"))
		want := Allow
		if i := slices.IndexFunc(rules, func(r Rule) bool {
			return r.Call == uintptr(words[0]) && !slices.ContainsFunc(r.Tests, func(t Test) bool { return (words[t.offset/4]&t.mask == t.value) != t.equal })
		}); i >= 0 {
			want = rules[i].Action
		}
		if got := run(t, rules, words); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}

func TestUnknownCallsAreMissing(t *testing.T) {
	const x32 = 0x40000000
	for _, words := range [][16]uint32{{1, unix.AUDIT_ARCH_I386}, {newestCall + 1, nativeArch}, {x32 | 1, nativeArch}} {
		if got := run(t, nil, words); got != Fail(unix.ENOSYS) {
			t.Errorf("call %#x on %#x: %#x", words[0], words[1], got)
		}
	}
	if got := run(t, nil, [16]uint32{newestCall, nativeArch}); got != Allow {
		t.Errorf("the newest known call: %#x", got)
	}
}
