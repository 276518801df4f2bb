package cageforge

import (
	"path"
	"slices"
	"strings"
)

// normalPath cleans a path, but leaves the faults that checkPath refuses.
func normalPath(name string) string {
	if name == "" || hasParent(name) {
		return name
	}
	return path.Clean(name)
}

func hasParent(name string) bool { return slices.Contains(strings.Split(name, "/"), "..") }

func checkPath(at *node, name string) {
	switch {
	case name == "":
		at.fail("the path is empty")
	case strings.Contains(name, "\x00"):
		at.fail("the path contains NUL")
	case hasParent(name):
		at.fail("%q contains ..", name)
	}
}

func checkAbsolute(at *node, name string) {
	if checkPath(at, name); !path.IsAbs(name) {
		at.fail("%q must be absolute (~ and variables are not expanded)", name)
	}
}

func checkRelative(at *node, name string) {
	if checkPath(at, name); path.IsAbs(name) {
		at.fail("%q must be relative", name)
	}
}

// absolute anchors a relative name at dir.
func absolute(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}
