// Package api is the broker's protocol, and a client for it.
//
// Every operation is `POST /v1/NAME` with one JSON object each way:
//
//	client := api.NewClient(api.AgentSocket)
//	unit, err := api.ServiceRestart.Call(ctx, client, "deploy-41", api.Named{Name: "app.service"})
package api

// Where the broker listens unless told otherwise.
const (
	AgentSocket    = "/run/agentsuite-broker/agent.sock"
	OperatorSocket = "/run/agentsuite-broker/operator.sock"
)

// InvocationHeader carries the invocation id of a mutation.
const InvocationHeader = "Idempotency-Key"

// Limits on sizes, in bytes.
const (
	// MaxContent bounds a file that is read, written or patched.
	MaxContent = 8 << 20
	// MaxCopy bounds a file that is copied or hashed.
	MaxCopy = 512 << 20
	// MaxRequest bounds a request that carries no content.
	MaxRequest = 64 << 10
	// MaxUpload bounds one that does.
	MaxUpload = MaxContent/3*4 + MaxRequest
	// MaxLogs is how much of the end of a log is returned.
	MaxLogs = 1 << 20
)

// Traits are what the server must know of an operation before decoding it.
type Traits struct {
	Name string
	// Mutation operations need an invocation id and are journalled.
	Mutation bool
	// Upload operations may be as large as MaxUpload.
	Upload bool
	// Bulky operations can take much memory or disk, so few run at once.
	Bulky bool
}

// Op is an operation with its request and result types.
type Op[Request Subject, Result any] struct{ Traits }

// Subject is a request that can say what it is about, for the audit trail.
type Subject interface{ Target() string }

// Operations on the agents' socket.
var (
	FileRead   = Op[Path, Content]{Traits{Name: "file.read", Bulky: true}}
	FileList   = Op[Path, []Entry]{Traits{Name: "file.list", Bulky: true}}
	FileStat   = Op[Path, Entry]{Traits{Name: "file.stat"}}
	FileHash   = Op[Path, Digest]{Traits{Name: "file.hash", Bulky: true}}
	FileWrite  = Op[Write, Digest]{Traits{Name: "file.write", Mutation: true, Upload: true}}
	FilePatch  = Op[Patch, Digest]{Traits{Name: "file.patch", Mutation: true, Upload: true, Bulky: true}}
	FileMkdir  = Op[Path, None]{Traits{Name: "file.mkdir", Mutation: true}}
	FileCopy   = Op[Transfer, Digest]{Traits{Name: "file.copy", Mutation: true, Bulky: true}}
	FileMove   = Op[Transfer, None]{Traits{Name: "file.move", Mutation: true, Bulky: true}}
	FileRemove = Op[Remove, None]{Traits{Name: "file.remove", Mutation: true, Bulky: true}}
	FileChmod  = Op[Chmod, None]{Traits{Name: "file.chmod", Mutation: true}}
	FileChown  = Op[Chown, None]{Traits{Name: "file.chown", Mutation: true}}

	ServiceList    = Op[None, []Unit]{Traits{Name: "service.list", Bulky: true}}
	ServiceStatus  = Op[Named, Unit]{Traits{Name: "service.status"}}
	ServiceLogs    = Op[Logs, Content]{Traits{Name: "service.logs", Bulky: true}}
	ServiceStart   = Op[Named, Unit]{Traits{Name: "service.start", Mutation: true}}
	ServiceStop    = Op[Named, Unit]{Traits{Name: "service.stop", Mutation: true}}
	ServiceRestart = Op[Named, Unit]{Traits{Name: "service.restart", Mutation: true}}
	ServiceReload  = Op[Named, Unit]{Traits{Name: "service.reload", Mutation: true}}
	ServiceEnable  = Op[Named, Unit]{Traits{Name: "service.enable", Mutation: true}}
	ServiceDisable = Op[Named, Unit]{Traits{Name: "service.disable", Mutation: true}}

	ContainerList    = Op[None, []Container]{Traits{Name: "container.list", Bulky: true}}
	ContainerInspect = Op[Named, Container]{Traits{Name: "container.inspect"}}
	ContainerLogs    = Op[Logs, Content]{Traits{Name: "container.logs", Bulky: true}}
	ContainerStart   = Op[Named, Container]{Traits{Name: "container.start", Mutation: true}}
	ContainerStop    = Op[Named, Container]{Traits{Name: "container.stop", Mutation: true}}
	ContainerRestart = Op[Named, Container]{Traits{Name: "container.restart", Mutation: true}}

	JobStart  = Op[Command, Job]{Traits{Name: "job.start", Mutation: true, Bulky: true}}
	JobStatus = Op[Wait, Job]{Traits{Name: "job.status"}}
	JobOutput = Op[ID, Content]{Traits{Name: "job.output", Bulky: true}}
	JobCancel = Op[ID, Job]{Traits{Name: "job.cancel"}}

	GrantRequest = Op[Ask, Grant]{Traits{Name: "grant.request", Mutation: true}}
)

// Operations on both sockets. An agent sees only what is its own.
var (
	GrantList   = Op[None, []Grant]{Traits{Name: "grant.list"}}
	GrantRevoke = Op[ID, Grant]{Traits{Name: "grant.revoke"}}
	PolicyShow  = Op[None, Policy]{Traits{Name: "policy.show"}}
)

// Operations on the operators' socket.
var (
	GrantApprove   = Op[ID, Grant]{Traits{Name: "grant.approve"}}
	GrantDeny      = Op[ID, Grant]{Traits{Name: "grant.deny"}}
	GrantRevokeAll = Op[None, []Grant]{Traits{Name: "grant.revoke-all"}}
	PolicyReload   = Op[None, Policy]{Traits{Name: "policy.reload"}}
	AuditList      = Op[Page, []Record]{Traits{Name: "audit.list", Bulky: true}}
	JournalUnknown = Op[None, []Unknown]{Traits{Name: "journal.unknown", Bulky: true}}
	JournalSettle  = Op[Settle, None]{Traits{Name: "journal.settle"}}
)
