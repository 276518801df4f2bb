package cageforge

import (
	"path"
	"slices"
	"strings"
)

// base is the part of the caller's environment that a command starts from.
// A smaller value is narrower, and zero is the format's default.
type base int8

const (
	inheritNone base = iota - 1
	inheritCore
	inheritAll
)

var coreVariables = []string{"PATH", "SHELL", "TMPDIR", "TEMP", "TMP", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "USER"}

// environment is keyed in upper case, because names and patterns ignore case.
type environment struct {
	inherit base
	filters keyed[*node]
	changes keyed[change]
}

// change sets a variable to the text of at, or removes it.
type change struct {
	at     *node
	name   string
	remove bool
}

func (e *environment) apply(t *node) {
	t.keys("inherit", "filters", "set", "remove")
	switch t.get("inherit").oneOf("all", "core", "none").text() {
	case "all":
		e.inherit = inheritAll
	case "core":
		e.inherit = inheritCore
	case "none":
		e.inherit = inheritNone
	}
	e.filters.mergeTable(t.get("filters"), func(filter *node) (string, *node) {
		return strings.ToUpper(filter.key), filter.oneOf("include", "exclude")
	})
	var changes []*node
	for _, value := range t.get("set").entries() {
		changes = append(changes, value.isText())
	}
	e.changes.mergeItems(append(changes, t.get("remove").list()...), func(at *node) (string, change) {
		c := change{at: at, name: at.key}
		if at.parent.key == "remove" {
			c.name, c.remove = at.text(), true
		}
		return strings.ToUpper(c.name), c
	})
}

func (e *environment) validate() {
	for pattern, at := range e.filters.sorted() {
		if pattern == "" || strings.Contains(pattern, "\x00") {
			at.fail("a filter's pattern must not be empty or contain NUL")
		}
	}
	for name, c := range e.changes.sorted() {
		if checkNoNUL(c.at); name == "" || strings.ContainsAny(name, "=\x00") {
			c.at.fail("a variable's name must not be empty or contain = or NUL")
		}
	}
}

func variableName(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return strings.ToUpper(name)
}

func (b base) of(env []string) []string {
	kept := []string{}
	for _, entry := range env {
		if b == inheritAll || b == inheritCore && slices.Contains(coreVariables, variableName(entry)) {
			kept = append(kept, entry)
		}
	}
	return kept
}

// transform applies the filters and changes to env, which it consumes. Unless
// mayAdd, as for a ceiling, set only replaces a variable that is there.
func (e *environment) transform(env []string, mayAdd bool) []string {
	excluded, included := e.patterns("exclude"), e.patterns("include")
	present := map[string]bool{}
	env = slices.DeleteFunc(env, func(entry string) bool {
		name := variableName(entry)
		if matchesAny(excluded, name) {
			return true
		}
		if _, changed := e.changes[name]; changed {
			present[name] = true
		}
		return present[name]
	})
	for name, c := range e.changes.sorted() {
		if !c.remove && (mayAdd || present[name]) {
			env = append(env, c.name+"="+c.at.text())
		}
	}
	return slices.DeleteFunc(env, func(entry string) bool {
		return len(included) > 0 && !matchesAny(included, variableName(entry))
	})
}

// patterns returns the filters of one kind in the form that matchesAny takes.
func (e *environment) patterns(action string) []string {
	var patterns []string
	for pattern, at := range e.filters {
		if at.text() == action {
			escaped := strings.ReplaceAll(strings.ReplaceAll(pattern, `\`, `\\`), "[", `\[`)
			patterns = append(patterns, hideSlashes(escaped))
		}
	}
	return patterns
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, hideSlashes(name))
		return matched
	})
}

// hideSlashes lets a wildcard of path.Match cover a name such as
// npm_config_//host/:_authToken.
func hideSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
