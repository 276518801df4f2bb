// Package tail keeps the end of a stream.
package tail

import (
	"slices"
	"sync"

	"agentsuite-provider/internal/broker/api"
)

// Buffer keeps the last bytes written to it. It is safe for concurrent use.
type Buffer struct {
	mu    sync.Mutex
	limit int
	// data is a ring once it is full; its oldest byte is at next.
	data  []byte
	next  int
	total int64
}

// New returns a buffer that keeps limit bytes, which must be positive.
func New(limit int) *Buffer { return &Buffer{limit: limit} }

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += int64(len(p))
	room := min(b.limit-len(b.data), len(p))
	b.data = append(b.data, p[:room]...)
	for rest := p[room:]; len(rest) > 0; {
		n := copy(b.data[b.next:], rest)
		rest, b.next = rest[n:], (b.next+n)%b.limit
	}
	return len(p), nil
}

// Content returns a copy of what is kept.
func (b *Buffer) Content() api.Content {
	b.mu.Lock()
	defer b.mu.Unlock()
	return api.Content{Content: slices.Concat(b.data[b.next:], b.data[:b.next]), Dropped: b.total - int64(len(b.data))}
}
