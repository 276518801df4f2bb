package cageforge

import (
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxAlternatives bounds a glob's {a,b} combinations, each of which the
// matcher may try for every file.
const maxAlternatives = 1024

func checkGlob(at *node, glob string) {
	if glob == "." || glob == "/" {
		at.fail("the pattern has no components")
	}
	// Judging components one by one refuses a class or a {a,b} that spans a slash.
	for component := range strings.SplitSeq(doubleBackslashes(glob), "/") {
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

// doublestarGlob rewrites a valid pattern of the format, in which a backslash
// is literal and a class never matches a slash.
func doublestarGlob(glob string) string {
	var out strings.Builder
	for rest := doubleBackslashes(glob); ; {
		before, class, found := strings.Cut(rest, "[")
		if out.WriteString(before); !found {
			return out.String()
		}
		// A bracket that comes first in a class is a member of it.
		first := 1
		if strings.IndexAny(class, "!^") == 0 {
			first = 2
		}
		end := first + strings.IndexByte(class[first:], ']')
		out.WriteString(classWithoutSlash(class[:end]))
		rest = class[end+1:]
	}
}

func doubleBackslashes(text string) string { return strings.ReplaceAll(text, `\`, `\\`) }

// classWithoutSlash writes no slash itself, so that a pattern can still be
// split into components. The slash lies between "." and "0".
func classWithoutSlash(members string) string {
	class := "[" + members + "]"
	switch {
	case !doublestar.MatchUnvalidated(class, "/"):
		return class
	case strings.IndexAny(members, "!^") == 0:
		alternatives := "{[!.-0" + strings.NewReplacer("]", `\]`, "{", `\{`, "}", `\}`, ",", `\,`).Replace(members[1:]) + "]"
		for _, neighbour := range [...]string{".", "0"} {
			if doublestar.MatchUnvalidated(class, neighbour) {
				alternatives += "," + neighbour
			}
		}
		return alternatives + "}"
	}
	for i := len(members) - 2; i > 0; i-- {
		if members[i] == '-' && members[i-1] < '/' && members[i+1] > '/' {
			members = members[:i] + "-.0" + members[i:]
		}
	}
	return "[" + members + "]"
}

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
