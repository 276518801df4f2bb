package gateway

import (
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// untilEOF is the length of a stream that only its sender can end.
	untilEOF = math.MaxInt64
	// maxBurst bounds what is moved between two signs of life, so that a slow
	// reader is not taken for an idle one.
	maxBurst = 1 << 20
)

// relay moves a session's bytes and holds them to its limits.
type relay struct {
	*session
	idle   *time.Timer
	budget atomic.Int64
	// answered is set, under mu, once an HTTP server has sent its final head.
	mu       sync.Mutex
	answered bool
}

// run copies in both directions until both end or either fails.
func (s *session) run(upload, download func(*relay) bool) {
	r := &relay{session: s, idle: time.AfterFunc(s.limits.RelayIdle, s.abort)}
	defer r.idle.Stop()
	r.budget.Store(s.limits.RelayBytes)
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if !upload(r) {
			s.abort()
		}
	}()
	if !download(r) {
		s.end()
	}
	<-uploaded
}

// abort resets both connections, so that a stream which was cut short does not
// pass for a whole one.
func (s *session) abort() {
	if s.ctx.Err() == nil {
		_, _ = s.client.SetLinger(0), s.server.SetLinger(0)
	}
	s.end()
}

func (s *session) tunnel() {
	s.run(
		func(r *relay) bool { return r.forward(s.server, s.client) },
		func(r *relay) bool { return r.forward(s.client, s.server) },
	)
}

// forward copies a whole stream and passes its end on. It reports false if the
// session must end.
func (r *relay) forward(to, from peer) bool {
	switch r.copy(to, from, untilEOF) {
	case io.EOF:
		return to.CloseWrite() == nil
	case errGone:
		// A peer that answered and closed early is still heard out by the other
		// direction, which ends the session when it has done so.
		return true
	}
	r.abort()
	return false
}

type relayError string

func (e relayError) Error() string { return string(e) }

const (
	errGone   relayError = "the receiver is gone"
	errBudget relayError = "the byte limit is reached"
)

func (r *relay) copy(to, from peer, length int64) error {
	for length > 0 {
		moved, err := r.burst(to, from, length)
		if err != nil {
			return err
		}
		length -= moved
	}
	return nil
}

// burst moves up to most bytes. It asks how many have arrived before it moves
// them, so the budget that both directions share is exact, the idle timer sees
// every burst, and a quiet connection holds no pipe. Between two sockets
// io.CopyN splices.
func (r *relay) burst(to, from peer, most int64) (int64, error) {
	var source io.Reader = from.head
	ready := int64(from.head.Buffered())
	if ready == 0 {
		var err error
		if ready, err = from.await(); err != nil {
			return 0, err
		}
		source = from.TCPConn
	}
	r.idle.Reset(r.limits.RelayIdle)
	ready = min(ready, most, maxBurst)
	left := r.budget.Add(-ready)
	moved, err := io.CopyN(to.TCPConn, source, min(ready, max(ready+left, 0)))
	switch {
	case left < 0:
		r.deny(overLimit(r.limits.RelayBytes, "bytes on one connection"))
		return moved, errBudget
	case err != nil:
		return moved, errGone
	}
	return moved, nil
}

// await blocks until bytes can be read, and returns how many.
func (p peer) await() (int64, error) {
	raw, err := p.SyscallConn()
	if err != nil {
		return 0, err
	}
	var ready int
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		if ready, failure = unix.IoctlGetInt(int(fd), unix.SIOCINQ); ready > 0 || failure != nil {
			return true
		}
		// Only a read tells "nothing yet" from the end of the stream.
		var first [1]byte
		ready, _, failure = unix.Recvfrom(int(fd), first[:], unix.MSG_PEEK)
		return failure != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case failure != nil:
		return 0, failure
	case ready == 0:
		return 0, io.EOF
	}
	return int64(ready), nil
}
