package mediate

// Dialler is the process that connected a socket to the gateway. It is zero
// unless denials are reported.
type Dialler struct {
	PID     int
	Process string
}

// dialsKept is far more than can wait in the gateway's queue.
const dialsKept = 1 << 16

// dials holds, by cookie, the sockets on their way to the gateway. One that
// fails or is reset never arrives, so only the latest are kept.
type dials struct{ recent, older map[uint64]Dialler }

func (d *dials) add(cookie uint64, who Dialler) {
	if d.recent == nil || len(d.recent) == dialsKept {
		d.older, d.recent = d.recent, map[uint64]Dialler{}
	}
	d.recent[cookie] = who
}

// Dialled reports, once, whether the command connected this socket to the
// gateway, and which process did.
func (m *Mediator) Dialled(cookie uint64) (Dialler, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	who, ok := m.dialled.recent[cookie]
	if !ok {
		who, ok = m.dialled.older[cookie]
	}
	delete(m.dialled.recent, cookie)
	delete(m.dialled.older, cookie)
	return who, ok
}
