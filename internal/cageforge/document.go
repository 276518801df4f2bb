package cageforge

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"agentsuite-provider/internal/refusal"
)

const (
	// MaxBytes is the size of the largest file that Load accepts.
	MaxBytes = 1 << 20
	// maxKeys bounds the decoder's search for repeated keys, which is quadratic.
	maxKeys = 20000
)

// document is a file's text, and the first fault found in it.
type document struct {
	source string
	text   []byte
	err    error
}

// parse decodes into plain tables rather than structs, whose fields the
// decoder would match in any case.
func parse(source string, data []byte) (*node, error) {
	tooLarge := func(what string) error {
		return refusal.New(refusal.InvalidPolicy, source+" has more than "+what, "split it into smaller files")
	}
	if len(data) > MaxBytes {
		return nil, tooLarge("1 MiB")
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, refusal.New(refusal.InvalidPolicy, source+": "+err.Error(), "save it as UTF-8")
	}
	// Multi-line strings would otherwise keep their carriage returns.
	doc := &document{source: source, text: bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))}
	if len(doc.text) > maxKeys {
		count := 0
		for range doc.places() {
			if count++; count > maxKeys {
				return nil, tooLarge(strconv.Itoa(maxKeys) + " keys and list items")
			}
		}
	}
	var tree table
	if err := toml.Unmarshal(doc.text, &tree); err != nil {
		offset := 0
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			offset = doc.offset(syntax.Position())
		}
		return nil, refusal.New(refusal.InvalidPolicy,
			fmt.Sprintf("%s: not valid TOML: %s", doc.position(offset), strings.TrimPrefix(err.Error(), "toml: ")), "")
	}
	return &node{doc: doc, value: tree}, nil
}

func (d *document) offset(line, byteColumn int) int {
	offset := byteColumn - 1
	for text := range bytes.Lines(d.text) {
		if line--; line <= 0 {
			break
		}
		offset += len(text)
	}
	return min(max(offset, 0), len(d.text))
}

// position returns FILE:LINE:COLUMN, counting characters as editors do.
func (d *document) position(offset int) string {
	before := d.text[:offset]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("%s:%d:%d", d.source, bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
}

// locate returns the position where a key path first appears.
func (d *document) locate(path []string) string {
	for at, offset := range d.places() {
		if slices.Equal(at, path) {
			return d.position(offset)
		}
	}
	return d.source
}

// places yields the path and offset of every key and list item, whose key is
// its index. A path is valid until the next is yielded.
func (d *document) places() iter.Seq2[[]string, int] {
	return func(yield func([]string, int) bool) {
		w := placeWalker{yield: yield, lengths: map[string]int{}}
		var parser unstable.Parser
		parser.Reset(d.text)
		var current []string
		for !w.done && parser.NextExpression() {
			if expression := parser.Expression(); expression.Kind == unstable.KeyValue {
				w.keyValue(current, expression)
			} else {
				current = w.header(expression)
			}
		}
	}
}

type placeWalker struct {
	yield func([]string, int) bool
	done  bool
	// lengths counts the items of each [[list]] so far.
	lengths map[string]int
}

func (w *placeWalker) enter(path []string, key string, offset int) []string {
	path = append(path, key)
	w.done = w.done || !w.yield(path, offset)
	return path
}

func (w *placeWalker) header(n *unstable.Node) []string {
	// No list of the format lies deeper than this.
	const deepestList = 10
	var path []string
	for keys := n.Key(); keys.Next(); {
		offset := int(keys.Node().Raw.Offset)
		if path = w.enter(path, string(keys.Node().Data), offset); len(path) > deepestList {
			continue
		}
		list := strings.Join(path, "\x00")
		if keys.IsLast() && n.Kind == unstable.ArrayTable {
			w.lengths[list]++
		}
		if length := w.lengths[list]; length > 0 {
			path = w.enter(path, strconv.Itoa(length-1), offset)
		}
	}
	return path
}

func (w *placeWalker) keyValue(path []string, n *unstable.Node) {
	offset := 0
	for keys := n.Key(); keys.Next(); {
		offset = int(keys.Node().Raw.Offset)
		path = w.enter(path, string(keys.Node().Data), offset)
	}
	w.value(path, n.Value(), offset)
}

func (w *placeWalker) value(path []string, n *unstable.Node, offset int) {
	index := 0
	for children := n.Children(); !w.done && children.Next(); index++ {
		child := children.Node()
		if n.Kind == unstable.InlineTable {
			w.keyValue(path, child)
			continue
		}
		// The parser gives some kinds of value no range.
		offset = max(offset, int(child.Raw.Offset))
		w.value(w.enter(path, strconv.Itoa(index), offset), child, offset)
	}
}
