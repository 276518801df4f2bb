// Package eventlog tells people what a run was denied: as JSON lines
// (schemas/log.schema.json), and as a summary for a terminal.
package eventlog

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"agentsuite-provider/internal/escape"
	"agentsuite-provider/internal/event"
)

// A denial gets a line of its own while there is credit. The rest are counted
// by target, and the counts are written ever more rarely while the flood lasts.
// A cap on the whole file would let a command use it up and then act unseen.
const (
	maxCredit      = 256
	creditInterval = time.Second
	firstWindow    = time.Second
	lastWindow     = 10 * time.Minute
	// closeTimeout is how long the end of a run waits for a reader that has stalled.
	closeTimeout = 2 * time.Second
)

// Log writes events without ever making their sender wait for the file.
type Log struct {
	out  io.Writer
	run  int
	wake chan struct{}
	done chan error

	mu       sync.Mutex
	queue    []line
	credit   int
	credited time.Time
	flood    tally
	// window is how long counts are kept back, and flushed is when it last passed.
	window  time.Duration
	flushed time.Time
	outcome *line
}

// New starts a log. It uses no processor time while nothing is denied.
func New(out io.Writer) *Log {
	l := &Log{out: out, run: os.Getpid(), wake: make(chan struct{}, 1), done: make(chan error, 1), credit: maxCredit, credited: time.Now()}
	go l.write()
	return l
}

// Record is the log's [event.Sink].
func (l *Log) Record(e event.Event) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if earned := now.Sub(l.credited) / creditInterval; earned > 0 {
		l.credit, l.credited = min(maxCredit, l.credit+int(earned)), now
	}
	switch {
	case l.outcome != nil:
	case e.Kind == event.HostChange, l.credit > 0 && len(l.queue) < maxCredit:
		// A host change ends the run, so there cannot be many.
		l.credit--
		l.queue = append(l.queue, eventLine(now, e))
		l.signal()
	default:
		if l.flood.empty() {
			// Only a long calm shortens the window, or a flood in bursts would never widen it.
			if l.window = min(2*l.window, lastWindow); now.Sub(l.flushed) > lastWindow {
				l.window = firstWindow
			}
			time.AfterFunc(l.window, l.endWindow)
		}
		l.flood.add(now, e)
	}
}

func (l *Log) endWindow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.outcome != nil:
	case len(l.queue) < maxCredit:
		l.queue, l.flushed = append(l.queue, l.flood.take()...), time.Now()
		l.signal()
	default:
		// Behind a stalled reader the counts go on growing in place.
		time.AfterFunc(l.window, l.endWindow)
	}
}

// Close writes the remaining counts and then the outcome, as the last line.
func (l *Log) Close(outcome Outcome) error {
	last := line{Time: time.Now(), Event: "outcome", Outcome: &outcome}
	l.mu.Lock()
	l.outcome = &last
	l.queue = append(append(l.queue, l.flood.take()...), last)
	l.signal()
	l.mu.Unlock()
	select {
	case err := <-l.done:
		return err
	case <-time.After(closeTimeout):
		return errors.New("its reader has stalled")
	}
}

func (l *Log) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) write() {
	var failure error
	for closed := false; !closed; {
		<-l.wake
		l.mu.Lock()
		batch := l.queue
		l.queue, closed = nil, l.outcome != nil
		l.mu.Unlock()
		for _, entry := range batch {
			entry.Version, entry.Run, entry.Time = Version, l.run, entry.Time.UTC()
			// One write a line, so that runs which share a file do not mix theirs.
			data, err := escape.JSON(entry)
			if err == nil {
				_, err = l.out.Write(data)
			}
			if err != nil {
				failure = err
			}
		}
	}
	l.done <- failure
}
