package mediate

import (
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// tick bounds how long a blocked call holds up the others: two ticks at most.
const tick = 2 * time.Millisecond

// errRestart is the kernel's ERESTARTSYS: after the signal's handler the call
// starts again or fails with EINTR, as the handler asked.
const errRestart = unix.Errno(512)

// watchdog replaces a worker that blocks. It sleeps while no calls come.
type watchdog struct {
	leader atomic.Pointer[worker]
	awake  atomic.Bool
	wake   chan struct{}
	once   sync.Once
	// blocked counts the workers that have been relieved and have not ended.
	blocked atomic.Int32
}

func (d *watchdog) rouse() {
	if !d.awake.Load() && !d.awake.Swap(true) {
		d.once.Do(func() { go d.run() })
		d.wake <- struct{}{}
	}
}

func (d *watchdog) run() {
	for range d.wake {
		for quiet := false; !quiet; {
			w := d.leader.Load()
			before := w.state.Load()
			time.Sleep(tick)
			switch {
			case w.state.Load() != before:
			case before == relieved:
				// Its successor has not yet taken over.
			case before%2 == 1:
				w.relieve(before)
			default:
				d.awake.Store(false)
				// A call that came just now saw us awake, and sent nothing.
				quiet = d.leader.Load() == w && w.state.Load() == before || d.awake.Swap(true)
			}
		}
	}
}

// maxBlocked bounds the threads that a command can make us hold. Beyond it,
// further calls wait for the one in hand.
const maxBlocked = 2048

// relieve starts another worker, if w is still in the call that state stands for.
func (w *worker) relieve(state uint64) {
	if w.dog.blocked.Load() >= maxBlocked || !w.state.CompareAndSwap(state, relieved) {
		return
	}
	w.dog.blocked.Add(1)
	if err := w.startWorker(); err != nil {
		w.failed(err)
	}
	go w.abortOnSignal()
}

// abortOnSignal ends w's blocked call when its caller dies or has a signal to
// take. The kernel lets the caller wait for us through all but fatal signals.
func (w *worker) abortOnSignal() {
	defer w.dog.blocked.Add(-1)
	tid := int(w.caller.Load())
	seen := false
	for pause := tick; ; pause = min(2*pause, 10*tick) {
		select {
		case <-w.done:
			return
		case <-time.After(pause):
		}
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(tid) + "/status")
		s := status(text)
		own, shared := s.number("SigPnd", 16)&^s.number("SigBlk", 16), s.number("ShdPnd", 16)&^s.number("SigBlk", 16)
		switch {
		case own != 0, shared != 0 && seen && s.number("Tgid", 10) == uint64(tid):
			w.abort.Store(uint32(errRestart))
		case shared != 0 && seen, !w.waiting(w.callID.Load()):
			// The signal may be another thread's, and then nothing would restart this one.
			w.abort.Store(uint32(unix.EINTR))
		}
		// A shared signal that lasts is one that no running thread will take.
		if seen = shared != 0; w.abort.Load() != 0 {
			_ = unix.Tgkill(os.Getpid(), w.threadID, interrupt)
		}
	}
}

// blocking performs a call that may wait, until it ends or should be aborted.
func (c *call) blocking(perform func() error) error {
	for {
		if err := perform(); err != unix.EINTR {
			return err
		}
		if errno := c.abort.Load(); errno != 0 {
			return unix.Errno(errno)
		}
	}
}
