package api

import (
	"fmt"
	"strings"
)

// None is the empty object.
type None struct{}

// Path names a file by its absolute path.
type Path struct {
	Path string `json:"path"`
}

// Write replaces or creates a file.
type Write struct {
	Path    string `json:"path"`
	Content []byte `json:"content"`
}

// Patch replaces the one occurrence of Old in a file.
type Patch struct {
	Path string `json:"path"`
	Old  string `json:"old"`
	New  string `json:"new"`
}

// Transfer copies or moves a file.
type Transfer struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Remove removes a file or an empty directory, or with Recursive a tree.
type Remove struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitzero"`
}

// Chmod sets permissions, given in octal.
type Chmod struct {
	Path string `json:"path"`
	Mode string `json:"mode"`
}

// Chown sets the owner, given as USER[:GROUP].
type Chown struct {
	Path  string `json:"path"`
	Owner string `json:"owner"`
}

// Named names a unit or a container.
type Named struct {
	Name string `json:"name"`
}

// Logs asks for the last lines of a log; 100 if Lines is zero.
type Logs struct {
	Name  string `json:"name"`
	Lines uint16 `json:"lines,omitzero"`
}

// Command is a shell job. A zero limit selects the policy's.
type Command struct {
	Command string `json:"command"`
	Dir     string `json:"cwd"`
	// Admin runs it as uid 0, under a shell.admin grant.
	Admin          bool   `json:"admin,omitzero"`
	RuntimeSeconds uint32 `json:"runtime_seconds,omitzero"`
	MemoryBytes    uint64 `json:"memory_bytes,omitzero"`
	Tasks          uint32 `json:"tasks,omitzero"`
}

// ID names a job or a grant.
type ID struct {
	ID string `json:"id"`
}

// Wait asks for a job's state, after waiting up to Seconds for its end.
type Wait struct {
	ID      string `json:"id"`
	Seconds uint8  `json:"wait_seconds,omitzero"`
}

// The levels of access in an Ask.
const (
	AccessRead = "read"
	AccessWork = "work"
)

// Ask is a request for more authority: capabilities, a root, or one protected file.
type Ask struct {
	Capabilities []string `json:"capabilities,omitempty"`
	Root         string   `json:"root,omitempty"`
	File         string   `json:"file,omitempty"`
	Access       string   `json:"access,omitempty"`
	// TTLSeconds counts from approval. Zero makes a root permanent.
	TTLSeconds uint32 `json:"ttl_seconds"`
	Reason     string `json:"reason,omitempty"`
}

// Page selects up to 1000 audit records: those after After, or else the latest.
type Page struct {
	After *uint64 `json:"after,omitempty"`
}

// Settle closes an invocation whose outcome an operator has looked into.
type Settle struct {
	UID        uint32 `json:"uid"`
	Invocation string `json:"invocation"`
}

// Target implements [Subject], as do the methods below.
func (None) Target() string       { return "" }
func (Page) Target() string       { return "" }
func (r Path) Target() string     { return r.Path }
func (r Write) Target() string    { return r.Path }
func (r Patch) Target() string    { return r.Path }
func (r Remove) Target() string   { return r.Path }
func (r Transfer) Target() string { return r.From + " to " + r.To }
func (r Chmod) Target() string    { return r.Mode + " " + r.Path }
func (r Chown) Target() string    { return r.Owner + " " + r.Path }
func (r Named) Target() string    { return r.Name }
func (r Logs) Target() string     { return r.Name }
func (r ID) Target() string       { return r.ID }
func (r Wait) Target() string     { return r.ID }
func (r Settle) Target() string   { return fmt.Sprintf("%s of uid %d", r.Invocation, r.UID) }

func (r Command) Target() string {
	if r.Admin {
		return "as uid 0 in " + r.Dir + ": " + r.Command
	}
	return "in " + r.Dir + ": " + r.Command
}

func (r Ask) Target() string {
	term := "permanently"
	if r.TTLSeconds > 0 {
		term = fmt.Sprintf("for %d s", r.TTLSeconds)
	}
	switch {
	case r.Root != "":
		return fmt.Sprintf("%s access %s to root %s", r.Access, term, r.Root)
	case r.File != "":
		return fmt.Sprintf("%s access %s to protected file %s", r.Access, term, r.File)
	}
	return strings.Join(r.Capabilities, ", ") + " " + term
}
