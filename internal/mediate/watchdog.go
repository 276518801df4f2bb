package mediate

import (
	"bytes"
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

// abortOnSignal ends w's blocked call when its caller dies or has a signal or a
// stop to take. The caller sleeps interruptibly until one comes, and then goes
// on waiting for us in state D. Only then is errRestart safe to return.
func (w *worker) abortOnSignal() {
	defer w.dog.blocked.Add(-1)
	name := "/proc/" + strconv.Itoa(int(w.caller.Load())) + "/status"
	for pause := tick; ; pause = min(2*pause, 10*tick) {
		select {
		case <-w.done:
			return
		case <-time.After(pause):
		}
		text, _ := os.ReadFile(name)
		if bytes.HasPrefix(status(text).field("State"), []byte("D")) || !w.waiting(w.callID.Load()) {
			w.abort.Store(true)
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
		if c.abort.Load() {
			return errRestart
		}
	}
}
