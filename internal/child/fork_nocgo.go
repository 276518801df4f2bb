//go:build !cgo

package child

// sparingFork leaves most of our memory out of the child.
const sparingFork = true
