package tail

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestKeepsTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 20).Draw(t, "limit")
		b := New(limit)
		var all []byte
		for _, chunk := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 50)).Draw(t, "writes") {
			if n, err := b.Write(chunk); n != len(chunk) || err != nil {
				t.Fatalf("Write = %d, %v", n, err)
			}
			all = append(all, chunk...)
			dropped := max(len(all)-limit, 0)
			if got := b.Content(); !bytes.Equal(got.Content, all[dropped:]) || got.Dropped != int64(dropped) {
				t.Fatalf("kept %v of %v", got, all)
			}
		}
	})
}
