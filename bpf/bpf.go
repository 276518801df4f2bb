// Package bpf holds the egress filter of filter.c, compiled by bpf2go.
//
// Generating needs Debian 12's clang, llvm and libbpf-dev; building needs only Go.
package bpf

//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -target bpfel Filter filter.c -- -Wall -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu

// The filter needs no relocation against the kernel's types. With line and function
// records, each launch would parse them and load BTF beside every program.
//go:generate llvm-strip --no-strip-all --remove-section .BTF.ext --remove-section .rel.BTF.ext filter_bpfel.o
