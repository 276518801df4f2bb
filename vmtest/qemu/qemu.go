// Package qemu boots one guest and follows its job to the end.
package qemu

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"agentsuite-provider/vmtest/images"
)

const (
	program = "qemu-system-x86_64"

	// exitMark and the job's status end its output; see guest/job.sh.
	exitMark = "@@vmtest exit "

	// With panic=-1 and -no-reboot, a panic or an oops ends QEMU. The timer check
	// fails on a busy host, and mitigations only slow emulation down.
	baseCmdline = "console=ttyS0 quiet panic=-1 oops=panic no_timer_check mitigations=off cryptomgr.notests"
)

// Guest is one boot. It has no network device, and no write reaches an image.
type Guest struct {
	images.Set
	Payload string // ext4, mounted at /vmtest
	Cmdline string
}

// Run boots the guest, copies its job's output to out, and returns the job's
// exit status. A guest that panics, or outlasts ctx, is an error.
func (g Guest) Run(ctx context.Context, out io.Writer) (int, error) {
	args := append(accelerator(g.Kernel),
		"-m", "3G",
		"-kernel", g.Kernel, "-initrd", g.Initramfs, "-append", baseCmdline+" "+g.Cmdline,
		"-serial", "file:/dev/stderr",
		"-device", "virtio-serial-pci", "-chardev", "file,id=job,path=/dev/stdout",
		"-device", "virtserialport,chardev=job")
	for _, disk := range []string{g.Root, g.Payload, g.Modules} {
		args = append(args, "-drive", "if=virtio,format=raw,snapshot=on,file="+strings.ReplaceAll(disk, ",", ",,"))
	}
	cmd := command(ctx, args...)
	var console bytes.Buffer
	cmd.Stderr = &console
	job, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	status, err := follow(job, out)
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	if err != nil {
		return 0, fmt.Errorf("%w; its console:\n%s", errors.Join(context.Cause(ctx), err), &console)
	}
	return status, nil
}

func follow(job io.Reader, out io.Writer) (int, error) {
	lines := bufio.NewReader(job)
	for {
		line, readErr := lines.ReadString('\n')
		text, status, done := strings.Cut(line, exitMark)
		if _, err := io.WriteString(out, text); err != nil {
			return 0, err
		}
		if done {
			return strconv.Atoi(strings.TrimSpace(status))
		}
		if readErr != nil {
			return 0, errors.New("the guest ended before its job did")
		}
	}
}

func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, append([]string{"-nodefaults", "-display", "none", "-no-reboot"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

var (
	kvmTrial sync.Once
	kvmWorks bool
)

// accelerator chooses KVM only if a kernel runs under it: on some nested hosts
// /dev/kvm opens and the guest then spins for ever.
func accelerator(kernel string) []string {
	kvm := []string{"-accel", "kvm", "-cpu", "host", "-smp", "2"}
	kvmTrial.Do(func() {
		cpu, _ := os.ReadFile("/proc/cpuinfo")
		if !bytes.Contains(cpu, []byte(" vmx")) && !bytes.Contains(cpu, []byte(" svm")) {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		// With no root to mount, a kernel that runs panics, and QEMU exits with 0.
		kvmWorks = command(ctx, append(kvm, "-m", "256M", "-kernel", kernel, "-append", "panic=-1")...).Run() == nil
	})
	if kvmWorks {
		return kvm
	}
	// One processor, since a wake-up between emulated ones waits on the host's
	// scheduler; and a small model, since emulated vector code is slow.
	return []string{"-accel", "tcg", "-cpu", "qemu64,+rdrand", "-smp", "1"}
}
