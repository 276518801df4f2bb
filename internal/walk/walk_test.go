package walk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachEntryIsVisitedOnce(t *testing.T) {
	top := t.TempDir()
	root, err := os.OpenRoot(top)
	check(t, err)
	defer root.Close() //nolint:errcheck // only a test's
	// Wide enough for several goroutines, and deeper than PATH_MAX.
	const wide, deep = 2 * soloEntries, 30
	for i := range wide {
		check(t, root.MkdirAll(fmt.Sprintf("%d/inner", i), 0o755))
	}
	check(t, root.MkdirAll(strings.Repeat(strings.Repeat("d", 200)+"/", deep), 0o755))
	check(t, root.MkdirAll("skipped/unseen", 0o755))
	check(t, root.Symlink(".", "loop"))
	var mu sync.Mutex
	seen := map[string]int{}
	check(t, Walker{Visit: func(e Entry) (bool, error) {
		mu.Lock()
		defer mu.Unlock()
		seen[e.Path()]++
		return e.Name() != "skipped", nil
	}}.Walk([]string{top, filepath.Join(top, "absent")}))
	for name, times := range seen {
		if times != 1 {
			t.Errorf("%s was visited %d times", name, times)
		}
	}
	if want := 2*wide + deep + 2; len(seen) != want {
		t.Errorf("%d entries, want %d", len(seen), want)
	}
	stop := errors.New("stop")
	if err := (Walker{Visit: func(Entry) (bool, error) { return true, stop }}).Walk([]string{top}); err != stop {
		t.Errorf("the visitor's error became %v", err)
	}
}
