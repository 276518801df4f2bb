package main

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// flipped is the memory that one thread rewrites while another passes it to the kernel.
var flipped [256]byte

func init() {
	var (
		spinners sync.WaitGroup
		halting  atomic.Bool
	)
	// spin OP ARG… repeats an operation on another thread, until halt.
	operations["spin"] = func(a []string) (string, error) {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1) // Only the kernel decides who runs.
		spinners.Go(func() {
			for !halting.Load() {
				attempt(a)
				// On one processor, a whole time slice would hold a single swap.
				if runtime.NumCPU() == 1 {
					_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // It cannot fail.
				}
			}
		})
		return "", nil
	}
	operations["halt"] = func([]string) (string, error) {
		halting.Store(true)
		spinners.Wait()
		halting.Store(false)
		return "", nil
	}
	// begin OP ARG… starts an operation on another thread; ended reports the verdicts so far.
	var (
		mu       sync.Mutex
		verdicts []string
	)
	operations["begin"] = func(a []string) (string, error) {
		go func() {
			verdict, _ := attempt(a)
			mu.Lock()
			defer mu.Unlock()
			verdicts = append(verdicts, cmp.Or(verdict, "an-unnamed-errno"))
		}()
		return "", nil
	}
	operations["ended"] = func([]string) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(verdicts, " "), nil
	}
	// raise SIGNAL signals the whole process.
	operations["raise"] = func(a []string) (string, error) { return "", unix.Kill(unix.Getpid(), unix.SignalNum(a[0])) }
	// repeat COUNT OP ARG… reports each distinct verdict once.
	operations["repeat"] = func(a []string) (string, error) {
		seen := map[string]bool{}
		for range number(a[0]) {
			verdict, _ := attempt(a[1:])
			seen[verdict] = true
		}
		return strings.Join(slices.Sorted(maps.Keys(seen)), " "), nil
	}
	// flip BYTES BYTES alternates the buffer "b:" between two values for a while.
	operations["flip"] = func(a []string) (string, error) {
		values := [2]string{a[0] + "\x00", a[1] + "\x00"}
		for i := range 100 + flips.Add(1)%2 {
			copy(flipped[:], values[i%2])
			for range 20 {
				halting.Load() // Holds the value for a moment.
			}
		}
		return "", nil
	}
	// flipfd FD FD TARGET makes TARGET one of two descriptors, in turn.
	operations["flipfd"] = func(a []string) (string, error) {
		return "", unix.Dup3(number(a[flips.Add(1)%2]), number(a[2]), 0)
	}
	// dialflipped FAMILY LENGTH connects a new socket to the address in that buffer.
	operations["dialflipped"] = func(a []string) (string, error) {
		fd, err := unix.Socket(number(a[0]), unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return "", err
		}
		_, err = rawCall([]string{fmt.Sprint(unix.SYS_CONNECT), fmt.Sprint(fd), "b:", a[1]})
		check(unix.Close(fd))
		return "", err
	}
	// pester PAUSE signals the main thread, whose handler does nothing. The pause
	// lets a restarted call get somewhere.
	operations["pester"] = func(a []string) (string, error) {
		check(unix.Tgkill(unix.Getpid(), unix.Getpid(), unix.SIGURG))
		pause := unix.NsecToTimespec(int64(must(time.ParseDuration(a[0]))))
		return "", unix.Nanosleep(&pause, nil)
	}
	// interruptible takes SA_RESTART off that handler.
	operations["interruptible"] = func([]string) (string, error) {
		const saRestart = 0x10000000
		var action struct{ handler, flags, restorer, mask uint64 }
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGURG), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
		check(asError(errno))
		action.flags &^= saRestart
		_, _, errno = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGURG), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
		return "", asError(errno)
	}
}

// flips makes flip end on each value in turn, for a guest with one processor.
var flips atomic.Int32
