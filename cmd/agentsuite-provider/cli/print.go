package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"agentsuite-provider/internal/escape"
)

// complain writes lines to standard error, the first under our name.
func complain(lines ...string) {
	var text page
	prefix := program + ": "
	for _, line := range lines {
		text.line(prefix, line)
		prefix = ""
	}
	if len(text) > 0 {
		// There is nowhere left to report a failure.
		_, _ = os.Stderr.Write(text)
	}
}

// page is text for a person. Nothing gets into it unescaped.
type page []byte

func (p *page) line(parts ...string) {
	for _, part := range parts {
		*p = append(*p, escape.Text(part)...)
	}
	*p = append(*p, '\n')
}

// field adds one line for each value, with the label on the first.
func (p *page) field(label string, values ...string) {
	for _, value := range values {
		p.line(fmt.Sprintf("%-12s ", label), value)
		label = ""
	}
}

// words adds a field of short values, several to a line.
func (p *page) words(label string, values []string) {
	for some := range slices.Chunk(values, 4) {
		p.field(label, strings.Join(some, ", "))
		label = ""
	}
}
