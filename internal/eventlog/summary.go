package eventlog

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"agentsuite-provider/internal/event"
)

const summaryTargets = 5

// Summary collects what was blocked on the network. Its zero value is ready.
type Summary struct {
	mu      sync.Mutex
	blocked tally
}

// Record is the summary's [event.Sink].
func (s *Summary) Record(e event.Event) {
	if e.Kind != event.DeniedNetwork && e.Kind != event.Lost {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocked.add(time.Time{}, e)
}

// Lines returns the summary, most frequent target first, or nothing if nothing
// was blocked. The lines are not escaped.
func (s *Summary) Lines() []string {
	s.mu.Lock()
	blocked := s.blocked.take()
	s.mu.Unlock()
	if len(blocked) == 0 {
		return nil
	}
	slices.SortStableFunc(blocked, func(a, b line) int { return cmp.Compare(b.Count, a.Count) })
	lines := []string{"blocked on the network during this run:"}
	var others uint64
	for _, b := range blocked {
		if b.Event == event.Lost || len(lines) > summaryTargets {
			others += b.Count
			continue
		}
		lines = append(lines, fmt.Sprintf("  %d × %s %s, by %s", b.Count, b.Operation, b.Target, cmp.Or(b.Policy, "the boundary")))
	}
	if others > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more; --log FILE lists them", others))
	}
	return lines
}
