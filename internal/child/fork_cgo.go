//go:build cgo

package child

const linksC = true
