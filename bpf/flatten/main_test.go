package main

import (
	"bytes"
	"os"
	"testing"
)

func TestProgramsMatchTheObject(t *testing.T) {
	if testing.Short() {
		t.Skip("needs the source tree")
	}
	want, err := flatten()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../programs.go")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Fatal("bpf/programs.go is stale; run go generate ./bpf")
	}
}
