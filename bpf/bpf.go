// Package bpf holds the egress filter of filter.c, ready for BPF_PROG_LOAD.
//
// bpf2go compiles the object, and flatten turns it into the constants of
// programs.go. A launch thus parses no ELF or BTF and probes no features.
// Generating needs Debian 12's clang, llvm and libbpf-dev; building needs only Go.
package bpf

//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -target bpfel -go-package main -output-dir flatten -no-global-types filter filter.c -- -Wall -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu
//go:generate go run ./flatten programs.go

import "encoding/binary"

// Maps holds the descriptors of the maps that programs refer to. The quiet
// programs need only Allowed.
type Maps struct {
	Allowed, Denials, Lost int
}

// Program is a program linked against its maps.
type Program struct {
	Name string
	// Type is a BPF_PROG_TYPE, and Hook the attach type that it is written for.
	Type, Hook   uint32
	Instructions []byte
}

// reference is an instruction, by its byte offset, that loads a map.
type reference struct {
	offset, fd int
}

func link(code string, references ...reference) []byte {
	const immediate = 4
	instructions := []byte(code)
	for _, r := range references {
		binary.LittleEndian.PutUint32(instructions[r.offset+immediate:], uint32(r.fd))
	}
	return instructions
}
