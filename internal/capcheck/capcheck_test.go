package capcheck

import (
	"strings"
	"testing"
	"testing/fstest"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

func TestChoose(t *testing.T) {
	const root = ^uint64(0)
	egress := plan.Plan{Egress: []plan.EgressLayer{{}}}
	for name, c := range map[string]struct {
		plan plan.Plan
		host Host
		want Mechanisms
	}{
		"files on a new kernel":  {plan.Plan{}, Host{LandlockABI: 9}, Mechanisms{9, true, Unrestricted, false}},
		"files on an old kernel": {plan.Plan{}, Host{LandlockABI: 2, Capabilities: root}, Mechanisms{2, false, Unrestricted, true}},
		"egress as root":         {egress, Host{LandlockABI: 9, Capabilities: root}, Mechanisms{9, false, EBPF, false}},
		"egress as a user":       {egress, Host{LandlockABI: 9}, Mechanisms{9, true, Mediator, false}},
		"egress in a container":  {egress, Host{LandlockABI: 9, Capabilities: root, Contained: true}, Mechanisms{9, false, Mediator, false}},
		"own listeners": {egress.Intersect(plan.Plan{Exceptions: plan.Exceptions{OwnListeners: true}}),
			Host{LandlockABI: 9, Capabilities: root}, Mechanisms{9, false, Mediator, false}},
		"all sockets but some": {plan.Plan{Sockets: []plan.SocketLayer{{AllowOthers: true}}}, Host{LandlockABI: 9}, Mechanisms{9, true, Unrestricted, true}},
	} {
		if got, err := Choose(c.plan, c.host); got != c.want || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestChooseRefusesWithoutLandlock(t *testing.T) {
	for remedy, host := range map[string]Host{"lsm=": {LandlockErr: unix.EOPNOTSUPP}, "CONFIG_": {LandlockErr: unix.ENOSYS}, "6.1": {LandlockABI: 1}} {
		if _, err := Choose(plan.Plan{}, host); err == nil || refusal.Of(err).Code != refusal.Landlock || !strings.Contains(refusal.Of(err).Remedy, remedy) {
			t.Errorf("%+v: %v", host, err)
		}
	}
}

func TestDiagnose(t *testing.T) {
	for _, c := range []struct {
		stage          Stage
		errno          unix.Errno
		setting, value string
		mention        string
	}{
		{Namespaces, unix.ENOSPC, "user/max_user_namespaces", "0", "user.max_user_namespaces is 0"},
		{Namespaces, unix.ENOSPC, "user/max_user_namespaces", "10", "limit on namespaces"},
		{Namespaces, unix.EPERM, "kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone"},
		{Namespaces, unix.EACCES, "kernel/apparmor_restrict_unprivileged_userns", "1", "/etc/apparmor.d/agentsuite-provider"},
		{Namespaces, unix.EPERM, "kernel/apparmor_restrict_unprivileged_userns", "0", "seccomp"},
		{Proc, unix.EPERM, "none", "", "masked"},
		{Listener, unix.EBUSY, "none", "", "another seccomp listener"},
	} {
		root := fstest.MapFS{"proc/sys/" + c.setting: {Data: []byte(c.value + "\n")}}
		if err := Diagnose(c.stage, c.errno, Mechanisms{UserNamespace: true}, root); !strings.Contains(err.Error(), c.mention) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
