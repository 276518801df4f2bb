package cageforge

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"agentsuite-provider/internal/refusal"
)

type table = map[string]any

// node is a TOML value that knows its place. A nil node is an absent value and
// reads as zero. So does a value of the wrong type, which also fails the
// document, so readers check for an error once, at the end.
type node struct {
	doc    *document
	parent *node
	key    string
	value  any
}

func (n *node) fail(format string, args ...any) {
	if n.doc.err == nil {
		n.doc.err = refusal.New(refusal.InvalidPolicy, n.place()+": "+fmt.Sprintf(format, args...), "")
	}
}

// place returns "FILE:LINE:COLUMN: dotted.key".
func (n *node) place() string {
	var path []string
	name := ""
	for at := n; at.parent != nil; at = at.parent {
		path = slices.Insert(path, 0, at.key)
		if _, item := at.parent.value.([]any); item {
			name = "[" + at.key + "]" + name
		} else if at.key == "" || strings.Trim(strings.ToLower(at.key), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
			name = "." + strconv.Quote(at.key) + name
		} else {
			name = "." + at.key + name
		}
	}
	return n.doc.locate(path) + ": " + strings.TrimPrefix(name, ".")
}

func as[T any](n *node, kind string) T {
	var value T
	if n != nil {
		var ok bool
		if value, ok = n.value.(T); !ok {
			n.fail("must be %s", kind)
		}
	}
	return value
}

func (n *node) table() table  { return as[table](n, "a table") }
func (n *node) text() string  { return as[string](n, "a string") }
func (n *node) boolean() bool { return as[bool](n, "true or false") }
func (n *node) number() int64 { return as[int64](n, "an integer") }

func (n *node) get(key string) *node {
	value, ok := n.table()[key]
	if !ok {
		return nil
	}
	return &node{n.doc, n, key, value}
}

func (n *node) require(key string) *node {
	value := n.get(key)
	if value == nil {
		n.fail("%s is required", key)
	}
	return value
}

// entries yields a table's values in the order of their keys.
func (n *node) entries() iter.Seq2[string, *node] {
	return func(yield func(string, *node) bool) {
		for _, key := range slices.Sorted(maps.Keys(n.table())) {
			if !yield(key, n.get(key)) {
				return
			}
		}
	}
}

func (n *node) list() []*node {
	var items []*node
	for i, value := range as[[]any](n, "a list") {
		items = append(items, &node{n.doc, n, strconv.Itoa(i), value})
	}
	return items
}

// keys refuses a table that has any other key.
func (n *node) keys(known ...string) {
	for key, value := range n.entries() {
		switch {
		case slices.Contains(known, key):
		case n.parent == nil && key == "ceilings", n.key == "filesystem" && slices.Contains(known, "rules") && (key == "paths" || key == "temp"):
			value.fail("this key %s", laterRelease)
		default:
			value.fail("unknown key; the keys here are %s", strings.Join(known, ", "))
		}
	}
}

const laterRelease = "belongs to a later release of Cageforge than 0.7, whose format this program reads"

// oneOf returns n, having checked that it is absent or one of choices.
func (n *node) oneOf(choices ...string) *node {
	if n != nil && !slices.Contains(choices, n.text()) {
		n.fail("%q is not one of %s", n.text(), strings.Join(choices, ", "))
	}
	return n
}

// isText returns n, having checked that it is absent or a string.
func (n *node) isText() *node {
	n.text()
	return n
}

// unsigned returns n, having checked that it is absent or an integer from 0 up.
func (n *node) unsigned() *node {
	if n.number() < 0 {
		n.fail("must not be negative")
	}
	return n
}

func (n *node) atLeast(least int64) {
	if n != nil && n.number() < least {
		n.fail("must be at least %d", least)
	}
}

func (n *node) textKey() (string, *node) { return n.text(), n }
func (n *node) pathKey() (string, *node) { return normalPath(n.text()), n }

// override keeps the last value present.
func override(kept **node, next *node) {
	if next != nil {
		*kept = next
	}
}

// keyed is a list whose items have an identity. An item replaces an inherited
// one of the same identity, and may not repeat within one profile.
type keyed[T any] map[string]T

func (k *keyed[T]) merge(list *node, read func(*node) (string, T)) {
	k.mergeItems(list.list(), read)
}

func (k *keyed[T]) mergeTable(from *node, read func(*node) (string, T)) {
	var items []*node
	for _, item := range from.entries() {
		items = append(items, item)
	}
	k.mergeItems(items, read)
}

func (k *keyed[T]) mergeItems(items []*node, read func(*node) (string, T)) {
	seen := map[string]bool{}
	for _, item := range items {
		identity, value := read(item)
		if seen[identity] {
			item.fail("%q appears twice", identity)
		}
		seen[identity] = true
		if *k == nil {
			*k = keyed[T]{}
		}
		(*k)[identity] = value
	}
}

// sorted yields the items in the order of their identities.
func (k keyed[T]) sorted() iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for _, identity := range slices.Sorted(maps.Keys(k)) {
			if !yield(identity, k[identity]) {
				return
			}
		}
	}
}
