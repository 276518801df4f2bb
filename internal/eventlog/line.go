package eventlog

import (
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/sandbox"
)

// Version identifies the format of a line.
const Version = "agentsuite-provider.log/v1"

type line struct {
	Version   string     `json:"version"`
	Time      time.Time  `json:"time"`
	Run       int        `json:"run"`
	Event     event.Kind `json:"event"`
	PID       int        `json:"pid,omitempty"`
	Process   string     `json:"process,omitempty"`
	Operation string     `json:"operation,omitempty"`
	Target    string     `json:"target,omitempty"`
	Policy    string     `json:"policy,omitempty"`
	Rule      string     `json:"rule,omitempty"`
	Count     uint64     `json:"count,omitempty"`
	*Outcome
}

func eventLine(at time.Time, e event.Event) line {
	return line{
		Time: at, Event: e.Kind, PID: e.PID, Process: e.Process, Operation: e.Operation,
		Target: e.Target, Policy: e.Source, Rule: e.Rule, Count: max(e.Count, 1),
	}
}

// Outcome is how a run ended.
type Outcome struct {
	Ending     sandbox.Ending `json:"ending"`
	ExitStatus *int           `json:"exitStatus,omitempty"`
	Signal     string         `json:"signal,omitempty"`
	Code       refusal.Code   `json:"code,omitempty"`
	Detail     string         `json:"detail,omitempty"`
}

// OutcomeOf describes the results of [sandbox.Run].
func OutcomeOf(o sandbox.Outcome, err error) Outcome {
	switch {
	case err != nil:
		r := refusal.Of(err)
		return Outcome{Ending: "refused", ExitStatus: new(125), Code: r.Code, Detail: r.Error()}
	case o.Status.Signaled():
		name := unix.SignalName(o.Status.Signal())
		if name == "" {
			name = o.Status.Signal().String()
		}
		return Outcome{Ending: o.Ending, Signal: name, Detail: o.Detail}
	}
	return Outcome{Ending: o.Ending, ExitStatus: new(o.Status.ExitStatus()), Detail: o.Detail}
}
