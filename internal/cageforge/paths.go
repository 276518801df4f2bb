package cageforge

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxAlternatives bounds a glob's {a,b} combinations, each of which the
// matcher may try for every file.
const maxAlternatives = 1024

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

func checkGlob(at *node, glob string) {
	if glob == "." || glob == "/" {
		at.fail("the pattern has no components")
	}
	// Judging components one by one refuses a class or a {a,b} that spans a slash.
	for component := range strings.SplitSeq(doublestarGlob(glob), "/") {
		if !doublestar.ValidatePattern(component) {
			at.fail("%q has an unmatched bracket or brace in %q", glob, component)
		}
	}
	combinations := 1
	for _, group := range strings.Split(glob, "{")[1:] {
		if combinations *= strings.Count(group, ",") + 1; combinations > maxAlternatives {
			at.fail("the pattern has more than %d combinations of {a,b}", maxAlternatives)
			return
		}
	}
}

// doublestarGlob rewrites a pattern of the format, where a backslash is literal.
func doublestarGlob(glob string) string { return strings.ReplaceAll(glob, `\`, `\\`) }

// literalGlob returns the doublestar pattern that matches just this text.
func literalGlob(text string) string {
	var glob strings.Builder
	for _, b := range []byte(text) {
		if strings.IndexByte(`\*?[]{}`, b) >= 0 {
			glob.WriteByte('\\')
		}
		glob.WriteByte(b)
	}
	return glob.String()
}
