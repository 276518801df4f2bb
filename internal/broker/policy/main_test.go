package policy

import (
	"flag"
	"testing"
)

// TestMain fixes the seed, so that CI repeats itself; -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
