package results

import (
	"strings"
	"testing"
)

func TestVerdict(t *testing.T) {
	const (
		begin = beginMark + "./p\n"
		pass  = "=== RUN   TestA\n--- PASS: TestA (0.00s)\n"
	)
	for _, c := range []struct{ name, transcript, fault, summary string }{
		{"passes", begin + pass + "PASS\n" + endMark + "0 3\n", "", "ok  \t./p\t3s\t[6.1] 1 passed"},
		{"fails", begin + "=== RUN   TestA\n    a_test.go:1: leak\n--- FAIL: TestA (0.00s)\nFAIL\n" + endMark + "1 0\n", "./p failed", "leak"},
		{"says PASS but exits with 1", begin + pass + "PASS\n" + endMark + "1 0\n", "./p failed", "FAIL"},
		{"is cut short", begin + pass + "=== RUN   TestB\n", "./p failed", "UNFINISHED: TestB"},
		{"runs no test", begin + "PASS\n" + endMark + "0 0\n", "no test ran", "0 passed"},
		{"prints nothing", "", "no test ran", ""},
		{"skips with a reason", begin + pass + "=== RUN   TestB\n    a_test.go:1: no SCTP\n--- SKIP: TestB (0.00s)\nPASS\n" + endMark + "0 0\n", "", "TestB: a_test.go:1: no SCTP"},
		{"skips without one", begin + pass + "=== RUN   TestB\n--- SKIP: TestB (0.00s)\nPASS\n" + endMark + "0 0\n", "without a reason", "1 skipped"},
	} {
		t.Run(c.name, func(t *testing.T) {
			packages, err := Parse(c.transcript)
			if err != nil {
				t.Fatal(err)
			}
			err = Verdict(packages)
			if (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
				t.Errorf("verdict %v, want %q", err, c.fault)
			}
			for _, pkg := range packages {
				if got := pkg.Summary("6.1"); !strings.Contains(got, c.summary) {
					t.Errorf("summary %q lacks %q", got, c.summary)
				}
			}
		})
	}
}
