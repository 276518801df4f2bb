package egress

import (
	"errors"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"agentsuite-provider/bpf"
)

// ringSize holds about 1,300 denials, and is a whole number of pages of any size.
const ringSize = 64 << 10

// watch reads denials from the kernel's ring buffer.
type watch struct {
	denied   func(Denial)
	hostPIDs bool

	ringFD, lostFD int
	// ring owns ringFD.
	ring *os.File
	// consumer is the page with our position. producer is the page with the
	// kernel's, and then the data twice over, so that no record wraps.
	consumer, producer []byte
	lost               uint64
	done               chan error
}

func startWatch(denied func(Denial)) (*watch, error) {
	w := &watch{denied: denied, lostFD: -1, done: make(chan error, 1)}
	if err := w.open(); err != nil {
		w.release()
		return nil, err
	}
	go func() { w.done <- w.follow() }()
	return w, nil
}

func (w *watch) open() (err error) {
	if w.hostPIDs, err = inHostPIDNamespace(); err != nil {
		return err
	}
	counter := mapShape{kind: unix.BPF_MAP_TYPE_ARRAY, keySize: 4, valueSize: 8, entries: 1}
	if w.lostFD, err = createMap("lost", counter); err != nil {
		return err
	}
	if w.ringFD, err = createMap("denials", mapShape{kind: unix.BPF_MAP_TYPE_RINGBUF, entries: ringSize}); err != nil {
		return err
	}
	// NewFile hands a non-blocking descriptor to the runtime's poller, so waiting takes no thread.
	err = unix.SetNonblock(w.ringFD, true)
	w.ring = os.NewFile(uintptr(w.ringFD), "ring buffer")
	if err != nil {
		return err
	}
	page := os.Getpagesize()
	if w.consumer, err = unix.Mmap(w.ringFD, 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	w.producer, err = unix.Mmap(w.ringFD, int64(page), page+2*ringSize, unix.PROT_READ, unix.MAP_SHARED)
	return err
}

// follow delivers denials until stop sets a deadline.
func (w *watch) follow() error {
	conn, err := w.ring.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = conn.Read(func(uintptr) bool {
		failure = w.drain()
		return failure != nil
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return w.drain()
	}
	return errors.Join(err, failure)
}

// drain reads to the end, since the kernel wakes only a reader that has caught up.
func (w *watch) drain() error {
	ours := (*atomic.Uint64)(unsafe.Pointer(&w.consumer[0]))
	kernels := (*atomic.Uint64)(unsafe.Pointer(&w.producer[0]))
	data := w.producer[os.Getpagesize():]
	for at := ours.Load(); at != kernels.Load(); {
		entry := data[at%ringSize:]
		length := (*atomic.Uint32)(unsafe.Pointer(&entry[0])).Load()
		if length&unix.BPF_RINGBUF_BUSY_BIT != 0 {
			break
		}
		// The programs write only whole records of this type, and discard none.
		record := *(*bpf.Denial)(unsafe.Pointer(&entry[unix.BPF_RINGBUF_HDR_SZ]))
		at += unix.BPF_RINGBUF_HDR_SZ + uint64(length+7)&^7
		ours.Store(at)
		w.denied(denialOf(record, w.hostPIDs))
	}
	lost, err := readCounter(w.lostFD)
	if err == nil && lost > w.lost {
		w.denied(Denial{Lost: lost - w.lost})
		w.lost = lost
	}
	return err
}

// stop delivers what is left and frees the buffer.
func (w *watch) stop() error {
	err := w.ring.SetReadDeadline(time.Unix(1, 0))
	err = errors.Join(err, <-w.done)
	w.release()
	if err != nil {
		return bpfRefusal("read denials", err)
	}
	return nil
}

// release frees whatever open got as far as making.
func (w *watch) release() {
	_ = unix.Munmap(w.consumer)
	_ = unix.Munmap(w.producer)
	_ = w.ring.Close()
	_ = unix.Close(w.lostFD)
}
