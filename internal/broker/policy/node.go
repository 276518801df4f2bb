package policy

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Problem is one reason to refuse a policy.
type Problem struct {
	Line int
	// Key is the dotted path of the key at fault; empty for the whole file.
	Key  string
	Text string
}

// Error lists all that is wrong with a policy, in the file's order.
type Error struct {
	File     string
	Problems []Problem
}

func (e *Error) Error() string {
	const shown = 20
	var lines []string
	for _, p := range e.Problems[:min(len(e.Problems), shown)] {
		if p.Key != "" {
			p.Text = p.Key + ": " + p.Text
		}
		lines = append(lines, fmt.Sprintf("%s:%d: %s", e.File, p.Line, p.Text))
	}
	if more := len(e.Problems) - shown; more > 0 {
		lines = append(lines, fmt.Sprintf("%s: and %d more", e.File, more))
	}
	return strings.Join(lines, "\n")
}

// value is a place in the document. Its readers note what is wrong and return
// a harmless default, so one pass finds every problem.
type value struct {
	// node is nil where the key is absent or null.
	node     *yaml.Node
	key      string
	line     int
	problems *[]Problem
}

func (v value) refuse(format string, args ...any) {
	*v.problems = append(*v.problems, Problem{v.line, v.key, fmt.Sprintf(format, args...)})
}

func (v value) child(key string, line int, node *yaml.Node) value {
	if node != nil && node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node != nil && node.ShortTag() == "!!null" {
		node = nil
	}
	return value{node, key, line, v.problems}
}

func (v value) is(kind yaml.Kind, tag, wanted string) bool {
	if v.node == nil {
		return false
	}
	if v.node.Kind != kind || v.node.ShortTag() != tag {
		v.refuse("must be %s", wanted)
		return false
	}
	return true
}

// fields reads a mapping with these keys and no others, and has an entry for each.
func (v value) fields(known ...string) map[string]value {
	prefix := strings.TrimPrefix(v.key+".", ".")
	fields := make(map[string]value, len(known))
	if v.is(yaml.MappingNode, "!!map", "a mapping of keys to values") {
		for pair := range slices.Chunk(v.node.Content, 2) {
			name := pair[0].Value
			field := v.child(prefix+name, pair[0].Line, pair[1])
			if earlier, ok := fields[name]; ok {
				field.refuse("repeats the key on line %d", earlier.line)
			} else if pair[0].Kind == yaml.ScalarNode && slices.Contains(known, name) {
				fields[name] = field
			} else {
				field.key = v.key
				field.refuse("unknown key %.64q; the keys here are %s", name, strings.Join(known, ", "))
			}
		}
	}
	for _, name := range known {
		if _, ok := fields[name]; !ok {
			fields[name] = v.child(prefix+name, v.line, nil)
		}
	}
	return fields
}

// items reads a list of strings, each with its own line.
func (v value) items(each func(item value, text string)) {
	if !v.is(yaml.SequenceNode, "!!seq", "a list") {
		return
	}
	if len(v.node.Content) > MaxEntries {
		v.refuse("has %d entries; the limit is %d", len(v.node.Content), MaxEntries)
		return
	}
	for _, node := range v.node.Content {
		item := v.child(v.key, node.Line, node)
		if item.node == nil {
			item.refuse("has an empty entry")
		} else if text := item.text(""); text != "" {
			each(item, text)
		}
	}
}

func (v value) text(absent string) string {
	if !v.is(yaml.ScalarNode, "!!str", "a string") {
		return absent
	}
	if n := len(v.node.Value); n == 0 || n > maxText {
		v.refuse("must have 1 to %d bytes", maxText)
		return absent
	}
	return v.node.Value
}

func (v value) choice(absent string, allowed ...string) string {
	text := v.text(absent)
	if text != absent && !slices.Contains(allowed, text) {
		v.refuse("%q is not one of %s", text, strings.Join(allowed, ", "))
	}
	return text
}

func (v value) flag() (flag bool) {
	if v.node != nil && v.node.Decode(&flag) != nil {
		v.refuse("must be true or false")
	}
	return flag
}

func (v value) integer() (n int64) {
	if v.is(yaml.ScalarNode, "!!int", "a whole number") && v.node.Decode(&n) != nil {
		v.refuse("is too large")
	}
	return n
}

// limit reads a shell limit, where zero or less selects the default.
func (v value) limit(absent, most uint64) uint64 {
	n := v.integer()
	if n <= 0 {
		return absent
	}
	if uint64(n) > most {
		v.refuse("%d is above the limit of %d", n, most)
	}
	return uint64(n)
}
