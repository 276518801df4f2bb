package plan

import "slices"

// SocketLayer is one policy's view of the host's Unix sockets, by exact path.
type SocketLayer struct {
	Source      string
	Allow, Deny []string
	// AllowOthers allows the sockets that neither list names.
	AllowOthers bool
}

// Socket returns the verdict for a Unix socket that the host owns. With no
// layer and no exception it is unreachable. An exception never beats Deny.
func (p Plan) Socket(name string) Verdict {
	verdict := Verdict{false, Reason{"boundary", "host Unix sockets are unreachable"}}
	for _, layer := range p.Sockets {
		if slices.Contains(layer.Deny, name) {
			return Verdict{false, Reason{layer.Source, "deny socket " + name}}
		}
	}
	if slices.Contains(p.Exceptions.UnixSockets, name) {
		return Verdict{true, Reason{"--allow-unix", "allow socket " + name}}
	}
	for _, layer := range p.Sockets {
		switch {
		case slices.Contains(layer.Allow, name):
			verdict = Verdict{true, Reason{layer.Source, "allow socket " + name}}
		case layer.AllowOthers:
			verdict = Verdict{true, Reason{layer.Source, "sockets are allowed unless denied"}}
		default:
			return Verdict{false, Reason{layer.Source, "not an allowed socket"}}
		}
	}
	return verdict
}
