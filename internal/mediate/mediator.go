// Package mediate gives back, through seccomp user notification, what the
// kernel's own rules deny beyond the plan.
//
// One rule keeps it safe from a command that changes a call's arguments while
// we look at them. A call is continued only where the kernel will deny all that
// the plan does, whatever the arguments have become. Otherwise we copy the
// arguments once, and perform the call ourselves on descriptors that we have
// checked, with the command's credentials and on the command's mounts.
//
// resolve.go is the one path resolver, check.go the one check, and table.go the
// one table of calls.
package mediate

import (
	"fmt"
	"net/netip"
	"strconv"
	"sync"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/sigaction"
	"agentsuite-provider/internal/sockdiag"

	"golang.org/x/sys/unix"
)

// Config is what the mediator enforces, and for whom.
type Config struct {
	Plan   plan.Plan
	How    capcheck.Mechanisms
	Layout *fsdeny.Layout
	// Endpoints are the sorted endpoints that the command may connect to.
	Endpoints []netip.AddrPort
	// Gateway is the gateway's endpoint, if there is one.
	Gateway netip.AddrPort
	Sockets HostSockets
	// Become gives the calling thread the command's user and groups.
	Become func() error
	Events event.Sink
	// LogUnix and LogWrites trap calls only to report their denial.
	LogUnix, LogWrites bool
}

func (c *Config) watchesFiles() bool { return c.Layout.Mediated || c.LogWrites }

func (c *Config) watchesConnect() bool {
	return c.How.MediateUnix || c.How.Egress == capcheck.Mediator || c.LogUnix
}

// Performs reports whether any call is made in the command's stead.
func (c *Config) Performs() bool {
	return c.Layout.Mediated || c.How.MediateUnix || c.How.Egress == capcheck.Mediator
}

// Mediator serves one sandbox.
type Mediator struct {
	Config
	listener int
	// root is the sandbox's root, and rootPath what the kernel calls it here.
	root     int
	rootPath string
	rootID   fsdeny.Inode
	// proc is the device of the sandbox's own /proc.
	proc uint64
	// ownFDs is our /proc/self/fd.
	ownFDs int
	table  map[int32]*entry
	failed func(error)
	dog    watchdog
	own    ownSockets

	mu sync.Mutex
	// written has a bit set for each file that the command opened for writing.
	written *[1 << 14]uint64
	dialled dials
}

// interrupt ends a call that a worker is blocked in. Go's handler ignores it.
const interrupt = unix.Signal(63)

// Start serves the notifications of listener for the sandbox at root. failed
// is called if it cannot go on, and must end the run.
func Start(config Config, listener, root int, failed func(error)) (*Mediator, error) {
	m := &Mediator{Config: config, listener: listener, root: root, failed: failed, table: map[int32]*entry{}}
	for _, e := range config.entries() {
		m.table[int32(e.nr)] = &e
	}
	var err error
	if m.ownFDs, err = unix.Open("/proc/self/fd", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return nil, fmt.Errorf("open /proc/self/fd: %w", err)
	}
	proc, err := fsdeny.Stat(root, "proc")
	if m.proc = proc.Device; err == nil {
		m.rootID, err = fsdeny.Stat(root, "")
	}
	if err == nil {
		m.rootPath, err = fsdeny.Readlink(m.ownFDs, strconv.Itoa(root))
	}
	if err != nil {
		return nil, fmt.Errorf("look at the sandbox's root: %w", err)
	}
	if err := config.probe(); err != nil {
		return nil, err
	}
	// The command's CPU is handed straight to us and back. Linux 6.6 brought it.
	if err := unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP); err != nil && err != unix.EINVAL {
		return nil, fmt.Errorf("set up the seccomp listener: %w", err)
	}
	sigaction.Interrupting(interrupt)
	m.dog.wake = make(chan struct{}, 1)
	return m, m.startWorker()
}

// probe makes sure that the kernel can tell us whose socket is whose.
func (c *Config) probe() error {
	var err error
	if !c.How.LandlockJudgesUnix() {
		_, err = sockdiag.Unix(true)
	}
	if err == nil && c.Plan.Exceptions.OwnListeners {
		_, err = sockdiag.Listeners(1)
	}
	if err != nil {
		return refusal.New(refusal.Mediator, "cannot tell the command's sockets from the host's: "+err.Error(), "load the kernel modules unix_diag and tcp_diag")
	}
	return nil
}

func writtenBit(id fsdeny.ID) (word int, bit uint64) {
	hash := (id.Inode ^ id.Device<<40 ^ uint64(id.Born.Nsec)<<20 ^ uint64(id.Born.Sec)) * 0x9e3779b97f4a7c15 >> 44
	return int(hash >> 6), 1 << (hash & 63)
}

// Opened notes that the command has a file open for writing.
func (m *Mediator) Opened(id fsdeny.ID) {
	word, bit := writtenBit(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.written == nil {
		m.written = new([1 << 14]uint64)
	}
	m.written[word] |= bit
}

// MayHold is true for each file that the command ever opened for writing, and
// for a few others: the record has a fixed size.
func (m *Mediator) MayHold(id fsdeny.ID) bool {
	word, bit := writtenBit(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.written != nil && m.written[word]&bit != 0
}
