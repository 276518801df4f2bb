package capcheck

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// Stage is the part of the set-up that failed.
type Stage uint8

// The stages whose failure says something about the host.
const (
	// Namespaces is making them, and the first uses of their capabilities.
	Namespaces Stage = iota
	// Proc is mounting a new /proc.
	Proc
	// Listener is installing the mediator's filter and taking its descriptor.
	Listener
)

// Diagnose turns a failed stage into a refusal. root is the host's file tree,
// where the settings that might be the cause are read.
func Diagnose(stage Stage, err error, m Mechanisms, root fs.FS) error {
	setting := func(name string) string {
		value, _ := fs.ReadFile(root, "proc/sys/"+strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(value))
	}
	denied := errors.Is(err, fs.ErrPermission)
	refuse := func(code refusal.Code, cause, remedy string) error {
		return refusal.New(code, fmt.Sprintf("%s (%v)", cause, err), remedy)
	}
	switch {
	case stage == Listener && errors.Is(err, unix.EBUSY):
		return refuse(refusal.Mediator, "this policy needs the mediator, and another seccomp listener already supervises us",
			"run outside that supervisor; on Landlock ABI 9 and later, denied directories and egress with privilege need no mediator")
	case stage == Listener:
		return refuse(refusal.Mediator, "this policy needs the mediator, which cannot supervise the command",
			"allow seccomp listeners, pidfd_getfd and process_vm_readv; keep kernel.yama.ptrace_scope below 3; to change user, keep CAP_SYS_PTRACE")
	case stage == Proc && denied:
		return refuse(refusal.Namespaces, "a new /proc cannot be mounted, as happens when parts of /proc are masked",
			"unmask /proc (Docker: --security-opt systempaths=unconfined; Kubernetes: procMount: Unmasked)")
	case stage == Proc:
		return err
	case m.UserNamespace && setting("user.max_user_namespaces") == "0":
		return refuse(refusal.Namespaces, "user namespaces are switched off: user.max_user_namespaces is 0", "raise that sysctl, or run with sudo")
	case m.UserNamespace && denied && setting("kernel.unprivileged_userns_clone") == "0":
		return refuse(refusal.Namespaces, "user namespaces are switched off: kernel.unprivileged_userns_clone is 0", "set that sysctl to 1, or run with sudo")
	case m.UserNamespace && denied && setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return refuse(refusal.Namespaces, "AppArmor restricts user namespaces: kernel.apparmor_restrict_unprivileged_userns is 1",
			"install our AppArmor profile as /etc/apparmor.d/agentsuite-provider and load it with apparmor_parser -r, or run with sudo")
	case errors.Is(err, unix.ENOSPC):
		return refuse(refusal.Namespaces, "a limit on namespaces is reached", "raise the user.max_*_namespaces sysctls")
	case denied, errors.Is(err, unix.ENOSYS):
		return refuse(refusal.Namespaces, "namespaces and mounts are forbidden here, as by a container's seccomp or AppArmor profile, a chroot or another sandbox",
			"let the profile allow clone3, mount, mount_setattr and chroot (Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined), or run outside it")
	case errors.Is(err, unix.EINVAL):
		return refuse(refusal.Namespaces, "the kernel lacks user, mount or PID namespaces, or the root directory is not a mount point",
			"use a kernel built with them; in a chroot, bind-mount its root onto itself first")
	}
	return err
}
