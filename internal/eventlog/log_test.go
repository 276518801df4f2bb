package eventlog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/sandbox"
)

func denial(port int) event.Event {
	return event.Event{
		Kind: event.DeniedNetwork, PID: 7, Process: "curl", Operation: "connect",
		Target: fmt.Sprintf("192.0.2.1:%d", port), Reason: plan.Reason{Source: "net.json", Rule: "not an allowed endpoint"},
	}
}

// file is a log's destination that can be stalled, by holding its lock, and read meanwhile.
type file struct {
	lock chan struct{}
	data bytes.Buffer
}

func newFile() *file { return &file{lock: make(chan struct{}, 1)} }

func (f *file) Write(p []byte) (int, error) {
	f.lock <- struct{}{}
	defer func() { <-f.lock }()
	return f.data.Write(p)
}

func (f *file) lines(t *testing.T) (lines []line, denials uint64) {
	f.lock <- struct{}{}
	defer func() { <-f.lock }()
	for text := range bytes.Lines(f.data.Bytes()) {
		var l line
		if err := json.Unmarshal(text, &l); err != nil {
			t.Fatal(err)
		}
		lines, denials = append(lines, l), denials+l.Count
	}
	return lines, denials
}

func finish(t *testing.T, log *Log) {
	if err := log.Close(OutcomeOf(sandbox.Outcome{Ending: sandbox.Finished}, nil)); err != nil {
		t.Fatal(err)
	}
}

func TestEachDenialHasALineAndTheOutcomeIsLast(t *testing.T) {
	out := newFile()
	log := New(out)
	for range 3 {
		log.Record(denial(80))
	}
	finish(t, log)
	log.Record(denial(81))
	lines, denials := out.lines(t)
	if len(lines) != 4 || denials != 3 || lines[0].Target != "192.0.2.1:80" || lines[0].Policy != "net.json" || *lines[3].ExitStatus != 0 {
		t.Errorf("got %s", &out.data)
	}
}

func TestFloodBehindAStalledReaderIsBoundedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := newFile()
		out.lock <- struct{}{}
		log := New(out)
		var senders sync.WaitGroup
		for range 4 {
			senders.Go(func() {
				for port := range 10000 {
					log.Record(denial(port))
					time.Sleep(time.Second)
				}
			})
		}
		senders.Wait()
		log.Record(event.Event{Kind: event.Lost, Count: 5})
		log.Record(event.Event{Kind: event.HostChange, Target: "/replaced"})
		<-out.lock
		finish(t, log)
		lines, count := out.lines(t)
		if count != 40006 || len(lines) > 1500 {
			t.Errorf("%d lines count %d events", len(lines), count)
		}
		if !slices.ContainsFunc(lines, func(l line) bool { return l.Target == "/replaced" }) {
			t.Error("the flood hid the host's change")
		}
	})
}

func TestCountsArriveDuringTheRunAndAFloodDoesNotBlindTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := newFile()
		log := New(out)
		for range 5000 {
			log.Record(denial(80))
		}
		time.Sleep(time.Minute)
		log.Record(denial(22))
		synctest.Wait()
		if lines, count := out.lines(t); count != 5001 || len(lines) != maxCredit+2 || lines[len(lines)-1].Target != "192.0.2.1:22" {
			t.Errorf("%d lines count %d events", len(lines), count)
		}
		finish(t, log)
	})
}

func TestFloodInBurstsIsCoalescedToo(t *testing.T) {
	for _, pause := range []time.Duration{4 * time.Second, time.Minute, 11 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			out := newFile()
			log := New(out)
			const bursts, each = 50, 600
			for range bursts {
				for port := range each {
					log.Record(denial(port))
				}
				time.Sleep(pause)
			}
			finish(t, log)
			// The allowance is for the first doublings.
			if lines, count := out.lines(t); count != bursts*each || len(lines) > 10*maxTargets+2*bursts*int(pause.Seconds()) {
				t.Errorf("every %v: %d lines count %d events", pause, len(lines), count)
			}
		})
	}
}

func TestCloseGivesUpOnAStalledReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer func() { _ = r.Close() }()
		if err := New(w).Close(Outcome{}); err == nil {
			t.Error("an unread log closed without an error")
		}
	})
}

func TestSummary(t *testing.T) {
	var s Summary
	if s.Record(event.Event{Kind: event.DeniedWrite}); s.Lines() != nil {
		t.Error("a summary with nothing blocked on the network")
	}
	for port := range 1000 {
		s.Record(denial(port))
	}
	s.Record(denial(9))
	lines := s.Lines()
	if len(lines) != 7 || lines[1] != "  2 × connect 192.0.2.1:9, by net.json" || !strings.Contains(lines[6], "995 more") {
		t.Errorf("got %q", lines)
	}
}
