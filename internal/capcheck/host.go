// Package capcheck decides how a host enforces a plan, or why it cannot.
//
// Probe asks the kernel only what costs nothing. The rest is probed by doing:
// a step that fails is turned into a refusal by Diagnose.
package capcheck

import (
	"fmt"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// Host is what this kernel offers this process.
type Host struct {
	Kernel string
	// LandlockABI is 0 if Landlock is missing, and LandlockErr then says how.
	LandlockABI int
	LandlockErr error
	// Capabilities is our effective set.
	Capabilities uint64
	// Contained means that those count only in a user namespace.
	Contained bool
}

// initialUserNamespace is PROC_USER_INIT_INO.
const initialUserNamespace = 0xEFFFFFFD

// Probe describes the host.
func Probe() (Host, error) {
	var h Host
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return h, fmt.Errorf("uname: %w", err)
	}
	h.Kernel = unix.ByteSliceToString(name.Release[:])
	if h.LandlockABI, h.LandlockErr = ll.LandlockGetABIVersion(); h.LandlockErr != nil {
		h.LandlockABI = 0
	}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return h, fmt.Errorf("read our capabilities: %w", err)
	}
	h.Capabilities = uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
	var ns unix.Stat_t
	h.Contained = h.Privileged() && unix.Stat("/proc/self/ns/user", &ns) == nil && ns.Ino != initialUserNamespace
	return h, nil
}

// Has reports whether we hold a capability.
func (h Host) Has(capability int) bool { return h.Capabilities>>capability&1 != 0 }

// Privileged reports whether we can build a sandbox without a user namespace.
func (h Host) Privileged() bool {
	return h.Has(unix.CAP_SYS_ADMIN) && h.Has(unix.CAP_SYS_CHROOT) && h.Has(unix.CAP_SETPCAP)
}
