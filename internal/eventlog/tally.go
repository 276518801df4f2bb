package eventlog

import (
	"time"

	"agentsuite-provider/internal/event"
)

// maxTargets bounds a tally's memory, whatever the command tries.
const maxTargets = 256

// tally counts denials that differ only in their time and process. Its zero
// value is empty.
type tally struct {
	lines []line
	index map[event.Event]int
}

func (t *tally) add(at time.Time, e event.Event) {
	key := event.Event{Kind: e.Kind, Operation: e.Operation, Target: e.Target, Reason: e.Reason}
	i, found := t.index[key]
	if !found && len(t.lines) >= maxTargets {
		key, e = event.Event{Kind: event.Lost}, event.Event{Kind: event.Lost, Count: e.Count}
		i, found = t.index[key]
	}
	if found {
		t.lines[i].Count += max(e.Count, 1)
		return
	}
	if t.index == nil {
		t.index = map[event.Event]int{}
	}
	t.index[key] = len(t.lines)
	t.lines = append(t.lines, eventLine(at, e))
}

func (t *tally) empty() bool { return len(t.lines) == 0 }

// take empties the tally. Each line has the time and process of its first denial.
func (t *tally) take() []line {
	lines := t.lines
	*t = tally{}
	return lines
}
