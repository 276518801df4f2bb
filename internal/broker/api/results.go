package api

import "time"

// Content is a file, a log or a job's output. JSON carries it in base64.
type Content struct {
	Content []byte `json:"content"`
	// Dropped counts the bytes that a log or an output lost from its start.
	Dropped int64 `json:"dropped_bytes,omitzero"`
}

// Digest identifies a file's content.
type Digest struct {
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

// Entry is a file's metadata.
type Entry struct {
	Name string `json:"name"`
	// Type is "file", "directory", "symlink" or "other".
	Type     string    `json:"type"`
	Size     int64     `json:"size"`
	Mode     string    `json:"mode"`
	UID      uint32    `json:"uid"`
	GID      uint32    `json:"gid"`
	Modified time.Time `json:"modified"`
}

// Unit is the state of a systemd unit.
type Unit struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Load        string `json:"load"`
	Active      string `json:"active"`
	Sub         string `json:"sub"`
	// Enabled is as `systemctl is-enabled` gives it. A listing leaves it out.
	Enabled string `json:"enabled,omitempty"`
}

// Container is the state of a container. Its configuration is left out,
// because that holds its secrets.
type Container struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Image   string `json:"image"`
	State   string `json:"state"`
	Health  string `json:"health,omitempty"`
	Started string `json:"started,omitempty"`
}

// JobState is where a job stands.
type JobState string

// The states of a job.
const (
	Running JobState = "running"
	// Exited means that the command ended by itself, with any status.
	Exited JobState = "exited"
	// Ended means that the broker or a limit ended it.
	Ended JobState = "ended"
)

// Job is a shell job.
type Job struct {
	ID    string   `json:"id"`
	State JobState `json:"state"`
	// ExitStatus is as a shell gives it: 128 plus the number of a fatal signal.
	ExitStatus *int `json:"exit_status,omitempty"`
	// Detail says why an ended job ended.
	Detail  string    `json:"detail,omitempty"`
	Network string    `json:"network"`
	Started time.Time `json:"started"`
}

// Grant is a widening of one agent's authority, pending or approved.
type Grant struct {
	ID  string `json:"id"`
	UID uint32 `json:"uid"`
	Ask
	Approved bool `json:"approved"`
	// Expires is when a pending request lapses or an approved grant ends.
	// It is zero for a permanent one.
	Expires time.Time `json:"expires,omitzero"`
}

// Policy describes the active policy.
type Policy struct {
	SHA256 string   `json:"sha256"`
	Grants []string `json:"grants"`
}

// Record is one entry of the audit trail. Target and Detail hold untrusted text.
type Record struct {
	Sequence   uint64    `json:"sequence"`
	Time       time.Time `json:"time"`
	UID        uint32    `json:"uid"`
	Operation  string    `json:"operation"`
	Target     string    `json:"target,omitempty"`
	Invocation string    `json:"invocation,omitempty"`
	// Outcome is "ok" or an error code.
	Outcome string `json:"outcome"`
	Detail  string `json:"detail,omitempty"`
}

// Unknown is an invocation that began and has no recorded outcome.
type Unknown struct {
	UID        uint32    `json:"uid"`
	Invocation string    `json:"invocation"`
	Operation  string    `json:"operation"`
	Target     string    `json:"target"`
	Begun      time.Time `json:"begun"`
}
