//go:build cgo

package child

// The kernel keeps writing to a C library's rseq area in the child, so that
// must inherit all our memory.
const sparingFork = false
