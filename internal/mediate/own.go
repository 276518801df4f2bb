package mediate

import (
	"slices"
	"sync"

	"agentsuite-provider/internal/sockdiag"

	"golang.org/x/sys/unix"
)

// ownSockets are those that the command was seen to bind or listen on, by
// cookie. It holds no socket of the host's that it could pass off as its own.
type ownSockets struct {
	mu sync.Mutex
	// young may not be bound yet, so only old ones are dropped for being gone.
	young, old map[uint64]struct{}
}

const youngSockets = 4096

func cookieOf(socket int) (uint64, error) {
	return unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_COOKIE)
}

func (o *ownSockets) add(socket int) error {
	cookie, err := cookieOf(socket)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.young) == youngSockets {
		// A kernel that cannot list a kind cannot match it later either.
		local, _ := sockdiag.Unix(false)
		tcp, _ := sockdiag.Listeners(0)
		for _, s := range append(local, tcp...) {
			if _, ok := o.old[s.Cookie]; ok {
				o.young[s.Cookie] = struct{}{}
			}
		}
		o.young, o.old = nil, o.young
	}
	if o.young == nil {
		o.young = map[uint64]struct{}{}
	}
	o.young[cookie] = struct{}{}
	return nil
}

func (o *ownSockets) all(sockets []sockdiag.Socket) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !slices.ContainsFunc(sockets, func(s sockdiag.Socket) bool {
		_, young := o.young[s.Cookie]
		_, old := o.old[s.Cookie]
		return !young && !old
	})
}

// listen notes a listener. Listening is outside every policy.
func listen(c *call, a args) error {
	if socket, err := c.file(a[0]); err == nil {
		_ = c.own.add(socket)
	}
	return errContinue
}
