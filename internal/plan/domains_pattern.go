package plan

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	localhost    = "localhost"
	maxNameBytes = 253
	maxLabel     = 63
	nameBytes    = "abcdefghijklmnopqrstuvwxyz0123456789-_."
)

// HostPattern is a normalised pattern for hosts, with an optional port:
// "*", a name or IP literal, "*.example.com" (subdomains at any depth),
// "**.example.com" (the apex too), with *, ?, [a-c] and [!x] inside labels.
type HostPattern struct {
	host    string
	port    uint16
	hasPort bool
}

// ParseHostPattern reads HOST[:PORT]. Case, trailing dots and the spelling of
// an IP literal do not matter.
func ParseHostPattern(text string) (HostPattern, error) {
	pattern, err := parseHostPattern(strings.TrimSpace(text))
	if err != nil {
		return HostPattern{}, fmt.Errorf("domain pattern %q %w", text, err)
	}
	return pattern, nil
}

func parseHostPattern(host string) (HostPattern, error) {
	var p HostPattern
	if strings.Contains(host, "/") {
		return p, errors.New("has a slash: write a host, not a URL or a range")
	}
	// A class such as [a-c] also opens with a bracket, so only the last colon
	// of a name, or one after a bracketed literal, starts a port.
	if i := strings.LastIndexByte(host, ':'); i >= 0 && (strings.Count(host, ":") == 1 || strings.HasSuffix(host[:i], "]")) {
		port, err := strconv.ParseUint(host[i+1:], 10, 16)
		if err != nil {
			return p, errors.New("has a port that is not a number from 0 to 65535")
		}
		host, p.port, p.hasPort = host[:i], uint16(port), true
	}
	if addr, ok := parseLiteral(host); ok {
		p.host = addr.String()
		return p, nil
	}
	for _, r := range host {
		if r > '~' {
			return p, errors.New("is not ASCII: write an international name in its xn-- form")
		}
	}
	p.host = strings.TrimRight(strings.ToLower(host), ".")
	if rest := strings.TrimLeft(p.host, nameBytes+"*?[]!^"); rest != "" {
		return p, fmt.Errorf("has the character %q", rest[0])
	}
	if len(p.host) > 4*maxNameBytes {
		return p, fmt.Errorf("is longer than %d bytes", 4*maxNameBytes)
	}
	for label := range strings.SplitSeq(p.host, ".") {
		if label == "" {
			return p, errors.New("has an empty label")
		}
		if _, err := matchGlob(label, ""); err != nil {
			return p, errors.New("has a malformed character class")
		}
	}
	if _, valid := parseDestination(p.host, 0); !valid && !strings.ContainsAny(p.host, "*?[") {
		return p, errors.New("is not a host name")
	}
	return p, nil
}

// Host returns the pattern without its port.
func (p HostPattern) Host() string { return p.host }

// HasPort reports whether the pattern names a port.
func (p HostPattern) HasPort() bool { return p.hasPort }

func (p HostPattern) String() string {
	if !p.hasPort {
		return p.host
	}
	return net.JoinHostPort(p.host, strconv.Itoa(int(p.port)))
}

func (p HostPattern) coversPort(port uint16) bool { return !p.hasPort || p.port == port }

func (p HostPattern) allows(to destination) bool {
	return p.coversPort(to.port) && p.matchesLabels(to.name)
}

// denies lets a wildcard cross dots as well. The format can be read either
// way, so each kind of rule takes the reading that permits less.
func (p HostPattern) denies(to destination) bool {
	if p.matchesLabels(to.name) {
		return true
	}
	if strings.HasPrefix(p.host, "*.") || strings.HasPrefix(p.host, "**.") {
		return false
	}
	matched, _ := matchGlob(p.host, to.name)
	return matched
}

func (p HostPattern) matchesLabels(name string) bool {
	if p.host == "*" || p.host == name {
		return true
	}
	if !strings.ContainsAny(p.host, "*?[") {
		return false
	}
	globs, labels := strings.Split(p.host, "."), strings.Split(name, ".")
	if first := globs[0]; first == "*" || first == "**" {
		globs = globs[1:]
		extra := len(labels) - len(globs)
		if extra < 0 || extra == 0 && first == "*" {
			return false
		}
		labels = labels[extra:]
	}
	return slices.EqualFunc(globs, labels, func(glob, label string) bool {
		matched, _ := matchGlob(glob, label)
		return matched
	})
}

func matchGlob(glob, name string) (bool, error) {
	return path.Match(strings.ReplaceAll(glob, "[!", "[^"), name)
}

// destination is a host that a client asked for.
type destination struct {
	written, name string
	// addr is valid if the host is an IP literal.
	addr netip.Addr
	port uint16
}

func (d destination) String() string { return net.JoinHostPort(d.written, strconv.Itoa(int(d.port))) }

func parseDestination(host string, port uint16) (destination, bool) {
	to := destination{written: host, port: port}
	if addr, ok := parseLiteral(host); ok {
		to.name, to.addr = addr.String(), addr
		return to, true
	}
	// Checked before folding case, which turns some other letters into ASCII.
	if strings.TrimLeft(host, nameBytes+"ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" {
		return to, false
	}
	to.name = strings.TrimRight(strings.ToLower(host), ".")
	for label := range strings.SplitSeq(to.name, ".") {
		if label == "" || len(label) > maxLabel || label[0] == '-' || label[len(label)-1] == '-' {
			return to, false
		}
	}
	return to, len(to.name) <= maxNameBytes
}

func parseLiteral(host string) (netip.Addr, bool) {
	host = strings.TrimRight(host, ".")
	if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
		host = host[1 : len(host)-1]
	}
	addr, err := netip.ParseAddr(host)
	return addr.Unmap(), err == nil && addr.Zone() == ""
}
