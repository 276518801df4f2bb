package child

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// arenaSize bounds all the steps of one launch. Only touched pages cost memory.
const arenaSize = 128 << 20

// Saved, as an argument, stands for the result of the last step marked with Save.
const Saved = ^uintptr(0) >> 1

// FDCWD is AT_FDCWD as an argument.
const FDCWD = ^uintptr(-unix.AT_FDCWD - 1)

// Step is a queued system call. It may be adjusted until the next Send.
type Step struct{ r *record }

type label struct{ action, subject string }

// StepError is a step that failed in the child.
type StepError struct {
	Action, Subject string
	Errno           syscall.Errno
}

func (e *StepError) Error() string {
	if e.Subject == "" {
		return fmt.Sprintf("cannot %s: %v", e.Action, e.Errno)
	}
	return fmt.Sprintf("cannot %s %s: %v", e.Action, e.Subject, e.Errno)
}

func (e *StepError) Unwrap() error { return e.Errno }

// Call queues a system call. A failure reads "cannot ACTION SUBJECT" and ends
// the child, so no later step runs. Pointer arguments come from String, Strings
// and Value.
func (p *Process) Call(action, subject string, nr uintptr, args ...uintptr) Step {
	r := p.record(0)
	r.nr, r.step = nr, int32(len(p.labels))
	copy(r.args[:], args)
	p.labels = append(p.labels, label{action, subject})
	return Step{r}
}

// Tolerate makes these errors no failure. All must be below 64.
func (s Step) Tolerate(errnos ...syscall.Errno) Step {
	for _, errno := range errnos {
		s.r.tolerate |= 1 << errno
	}
	return s
}

// Save keeps the step's result for Saved and for Await.
func (s Step) Save() Step {
	s.r.flags |= flagSave
	return s
}

// Survive lets the child outlive the step's failure; it drops the rest of that Send.
func (s Step) Survive() Step {
	s.r.flags |= flagSurvive
	return s
}

// String returns the address, in the child, of s with a final NUL.
func (p *Process) String(s string) uintptr {
	room, address := p.reserve(len(s) + 1)
	copy(room, s)
	return address
}

// Strings returns the address, in the child, of a NULL-terminated array of strings.
func (p *Process) Strings(list []string) uintptr {
	addresses := make([]uintptr, len(list)+1)
	for i, s := range list {
		addresses[i] = p.String(s)
	}
	return Value(p, addresses...)
}

// Value returns the address, in the child, of an array of pointer-free values.
func Value[T any](p *Process, values ...T) uintptr {
	var one T
	raw := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one)))
	room, address := p.reserve(len(raw))
	copy(room, raw)
	return address
}

func (p *Process) reserve(size int) ([]byte, uintptr) {
	size = (size + 7) &^ 7
	r := p.record(size)
	if p.full {
		return nil, 0
	}
	r.nr, r.args[0] = opData, uintptr(size)
	room := p.arena[p.used-size : p.used]
	return room, uintptr(unsafe.Pointer(unsafe.SliceData(room)))
}

// record takes a record and extra bytes from the arena. Once that is full,
// records go nowhere and Send fails.
func (p *Process) record(extra int) *record {
	end := p.used + int(unsafe.Sizeof(record{})) + extra
	if p.full = p.full || end > len(p.arena); p.full {
		return new(record)
	}
	r := (*record)(unsafe.Pointer(&p.arena[p.used]))
	p.used = end
	return r
}
