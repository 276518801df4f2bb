// Package explain gives a plan's verdict for one path or endpoint, with the
// rule behind it. schemas/explain.schema.json describes its JSON form.
package explain

import (
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"agentsuite-provider/internal/egress"
	"agentsuite-provider/internal/load"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/sandbox"
)

// Version identifies the format.
const Version = "agentsuite-provider.explain/v1"

// Answer holds a verdict for each thing that a command might do to the target.
type Answer struct {
	Version  string    `json:"version"`
	Target   string    `json:"target"`
	Verdicts []Verdict `json:"verdicts"`
	Notes    []string  `json:"notes,omitempty"`
}

// Verdict is the answer for one operation: read, write or connect.
type Verdict struct {
	Operation string `json:"operation"`
	Allowed   bool   `json:"allowed"`
	// Policy and Rule are empty where no policy speaks.
	Policy string `json:"policy,omitempty"`
	Rule   string `json:"rule,omitempty"`
}

// Target explains a HOST:PORT, which is a word with a colon and no slash, or else a path.
func Target(p plan.Plan, target string) (Answer, error) {
	if target == "" || strings.Contains(target, "://") || strings.Contains(target, ":") && !strings.Contains(target, "/") {
		return endpoint(p, target)
	}
	return path(p, target)
}

func path(p plan.Plan, target string) (Answer, error) {
	name, err := load.Absolute(target)
	if err != nil {
		return Answer{}, refusal.New(refusal.Path, fmt.Sprintf("%s: %v", target, err), `write an absolute path without ".."`)
	}
	v, err := sandbox.ExplainPath(p, name)
	if err != nil {
		return Answer{}, err
	}
	read := Verdict{Operation: "read", Allowed: true}
	if v.Access == plan.Deny {
		read = Verdict{"read", false, v.Source, v.Rule}
	}
	a := Answer{Version: Version, Target: name, Verdicts: []Verdict{read, {"write", v.Access == plan.Write, v.Source, v.Rule}}}
	info, statErr := os.Stat(name)
	if statErr == nil && info.Mode().Type() == fs.ModeSocket || listsSocket(p, name) {
		a.Verdicts = append(a.Verdicts, connect(socket(p, name)))
	}
	if strings.HasPrefix(v.Rule, "deny glob ") || strings.HasPrefix(v.Rule, "protected path ") {
		a.Notes = append(a.Notes, "globs and nested protected paths select what exists at launch; a protected name directly under a writable root holds even if absent")
	}
	if statErr != nil && len(p.Egress)+len(p.Domains) > 0 && couldBeHost(target) {
		a.Notes = append(a.Notes, "taken as a path; for a connection, write "+target+":PORT")
	}
	return a, nil
}

func couldBeHost(word string) bool {
	return word == "localhost" || strings.Index(word, ".") > 0 && !strings.Contains(word, "/")
}

func listsSocket(p plan.Plan, name string) bool {
	return slices.Contains(p.Exceptions.UnixSockets, name) || slices.ContainsFunc(p.Sockets, func(l plan.SocketLayer) bool {
		return slices.Contains(l.Allow, name) || slices.Contains(l.Deny, name)
	})
}

// socket judges a socket, not a spelling: /var/run/x and /run/x are one.
func socket(p plan.Plan, name string) plan.Verdict {
	resolve := func(names ...string) []string {
		names = slices.Clone(names)
		for i, name := range names {
			if resolved, err := filepath.EvalSymlinks(name); err == nil {
				names[i] = resolved
			}
		}
		return names
	}
	resolved := plan.Plan{Exceptions: plan.Exceptions{UnixSockets: resolve(p.Exceptions.UnixSockets...)}}
	for _, layer := range p.Sockets {
		layer.Allow, layer.Deny = resolve(layer.Allow...), resolve(layer.Deny...)
		resolved.Sockets = append(resolved.Sockets, layer)
	}
	return resolved.Socket(resolve(name)[0])
}

func endpoint(p plan.Plan, target string) (Answer, error) {
	host, digits, splitErr := net.SplitHostPort(target)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if splitErr != nil || portErr != nil || port == 0 || host == "" {
		return Answer{}, refusal.New(refusal.Usage, fmt.Sprintf("%q is not a HOST:PORT", target),
			"write a host and a port from 1 to 65535, or begin a path with / or ./")
	}
	// An entry such as 0.0.0.0 allows nothing: a run refuses it.
	if err := egress.CheckEndpoints(p.Endpoints()); err != nil {
		return Answer{}, err
	}
	address, err := netip.ParseAddr(host)
	named, gateway := err != nil, len(p.Domains) > 0
	v := p.Host(host, uint16(port))
	a := Answer{Version: Version, Target: target}
	switch {
	case named && !gateway && len(p.Egress) > 0:
		v = plan.Verdict{Reason: plan.Reason{Source: p.Egress[0].Source, Rule: "it allows addresses, not names, and no DNS"}}
		a.Notes = append(a.Notes, "if /etc/hosts has this name, ask about its address")
	case v.Allowed && gateway && named:
		a.Notes = append(a.Notes, "only through the gateway, which still checks each address that the name resolves to")
	case v.Allowed && gateway:
		a.Notes = append(a.Notes, "only through the gateway")
	}
	if p.Exceptions.OwnListeners && (address.IsLoopback() || host == "localhost") {
		a.Notes = append(a.Notes, "--allow-own-listeners allows it whenever the run itself is listening there")
	}
	a.Verdicts = []Verdict{connect(v)}
	return a, nil
}

func connect(v plan.Verdict) Verdict { return Verdict{"connect", v.Allowed, v.Source, v.Rule} }
