package policy

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

const examples = "../../../../shared/formats/examples/broker"

func TestUpstreamExamples(t *testing.T) {
	refusedFor := map[string][]string{
		"controlled.yaml":     nil,
		"reference.yaml":      nil,
		"full.yaml":           {"grant.out_of_band_approval", "grant.step_up_auth"},
		"policy.example.yaml": {"diagnostics", "grant.out_of_band_approval", "grant.step_up_auth"},
		"scoped.yaml":         {"version", "docker.actions"},
	}
	entries, err := os.ReadDir(examples)
	if err != nil {
		t.Skipf("the upstream examples are absent: %v", err)
	}
	if len(entries) != len(refusedFor) {
		t.Errorf("%d examples, and %d outcomes", len(entries), len(refusedFor))
	}
	for name, want := range refusedFor {
		text, err := ReadFile(filepath.Join(examples, name))
		if err != nil {
			t.Fatal(err)
		}
		p, err := Parse(name, text, testHost)
		var got []string
		for _, problem := range problemsOf(err) {
			got = append(got, problem.Key)
		}
		if !slices.Equal(got, want) || (p == nil) != (want != nil) {
			t.Errorf("%s: refused for %q, want %q: %v", name, got, want, err)
		}
	}
}
