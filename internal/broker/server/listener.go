package server

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
)

const (
	// These bound each user, so that none can starve another.
	maxConnections = 128
	maxBulky       = 2
)

// quota holds a token for each connection and each bulky request of a user.
type quota struct{ connections, bulky chan struct{} }

func newQuota() quota {
	return quota{make(chan struct{}, maxConnections), make(chan struct{}, maxBulky)}
}

// listener learns each caller's uid from the kernel. A pid would not do: a
// confined agent's connect may be performed for it by its provider.
type listener struct {
	*net.UnixListener
	users map[uint32]quota
	// strangers share one quota, and are told only that they are denied.
	strangers quota
}

func admit(socket *net.UnixListener, uids ...uint32) listener {
	l := listener{socket, map[uint32]quota{}, newQuota()}
	for _, uid := range uids {
		l.users[uid] = newQuota()
	}
	return l
}

func (l listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		c := &conn{UnixConn: accepted}
		if c.uid, err = peer(accepted); err == nil {
			if c.quota, c.admitted = l.users[c.uid]; !c.admitted {
				c.quota = l.strangers
			}
			select {
			case c.quota.connections <- struct{}{}:
				return c, nil
			default:
				c.refuse(api.Errorf(api.Busy, "a user may have %d connections at once", maxConnections))
			}
		}
		_ = accepted.Close()
	}
}

func peer(c *net.UnixConn) (uint32, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	var credentials *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return credentials.Uid, nil
}

// conn is a connection, which carries one request.
type conn struct {
	*net.UnixConn
	uid      uint32
	admitted bool
	quota    quota
	// handled is set once the request's headers are in.
	handled atomic.Bool
	release sync.Once
}

// Read answers headers that come too slowly; net/http would only hang up.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.UnixConn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) && !c.handled.Swap(true) {
		c.refuse(errTooSlow)
		_ = c.CloseWrite()
	}
	return n, err
}

func (c *conn) Close() error {
	c.release.Do(func() { <-c.quota.connections })
	return c.UnixConn.Close()
}

// refuse answers outside net/http. The answer fits the socket's empty buffer.
func (c *conn) refuse(e *api.Error) {
	body := encode(e)
	answer := http.Response{
		StatusCode: e.Code.Status(), ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{"Content-Type": {"application/json"}},
		Body:   io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
	_ = c.SetWriteDeadline(time.Now().Add(time.Second))
	_ = answer.Write(c.UnixConn)
}
