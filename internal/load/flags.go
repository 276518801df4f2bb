package load

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/policy"
	"agentsuite-provider/internal/refusal"
)

// appendShortFlags adds one ordinary policy for each version that the flags speak of.
func appendShortFlags(documents []Document, o Options) ([]Document, error) {
	paths, err := absolutes("--deny-write", o.DenyWrite)
	if err == nil && len(paths) > 0 {
		documents, err = appendResolved(documents, nil, "--deny-write", policy.DenyWrite(paths), "")
	}
	if err != nil || len(o.AllowTCP) == 0 && !o.DenyNetwork {
		return documents, err
	}
	source, endpoints := "--deny-network", make([]policy.NetworkEndpoint, len(o.AllowTCP))
	for i, text := range o.AllowTCP {
		source = "--allow-tcp"
		if endpoints[i], err = parseEndpoint(text); err != nil {
			return documents, invalid("--allow-tcp "+text, err)
		}
	}
	return appendResolved(documents, nil, source, policy.EgressAllow(endpoints), "")
}

func parseEndpoint(text string) (policy.NetworkEndpoint, error) {
	host, digits, splitErr := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if name := cmp.Or(host, text); !strings.ContainsAny(name, ":/") && strings.ContainsFunc(name, unicode.IsLetter) {
		return policy.NetworkEndpoint{}, &policy.Error{Problem: fmt.Sprintf("%q is a host name", name), Fix: "write its IPv4 address and port, such as 192.0.2.10:443, or use --allow-domain"}
	}
	if splitErr != nil || portErr != nil {
		return policy.NetworkEndpoint{}, &policy.Error{Problem: "not an IP:PORT", Fix: "give each flag one IPv4 address and one port from 1 to 65535, such as 192.0.2.10:443, with no range or list"}
	}
	endpoint := policy.NetworkEndpoint{Address: host, Protocol: policy.ProtocolTCP, Port: int(port)}
	return endpoint, endpoint.Validate()
}

func (s *Set) addDenyRead(names []string) error {
	paths, err := absolutes("--deny-read", names)
	if err != nil || len(paths) == 0 {
		return err
	}
	layer := plan.FileLayer{Source: "--deny-read", Default: plan.Write}
	for _, path := range paths {
		if path == "/" {
			return usage("--deny-read /: the root directory cannot be hidden", "list the directories beneath it")
		}
		if err := refuseWildcard(layer.Source, path); err != nil {
			return err
		}
		layer.Rules = append(layer.Rules, plan.FileRule{Path: path, Access: plan.Deny})
	}
	s.add(Policy{Source: layer.Source, Format: "flags"}, plan.Plan{Files: []plan.FileLayer{layer}})
	return nil
}

func (s *Set) addDomains(patterns []string) error {
	if len(patterns) == 0 {
		return nil
	}
	layer, err := plan.AllowDomains("--allow-domain", patterns)
	if err != nil {
		return refusal.New(refusal.InvalidPolicy, "--allow-domain: "+err.Error(), "write HOST or HOST:PORT, such as example.com:443 or *.example.com")
	}
	s.add(Policy{Source: layer.Source, Format: "flags"}, plan.Plan{Domains: []plan.DomainLayer{layer}})
	return nil
}

func exceptions(o Options) (e plan.Exceptions, err error) {
	e.OwnListeners = o.AllowOwnListeners
	if e.UnixSockets, err = absolutes("--allow-unix", o.AllowUnix); err == nil {
		e.Devices, err = absolutes("--allow-device", o.AllowDevices)
	}
	return e, err
}

// refusePatterns refuses denied paths that look like patterns. The contract
// takes them literally, so they would protect nothing.
func refusePatterns(documents []Document, o Options) error {
	for _, name := range slices.Concat(o.DenyWrite, o.DenyRead) {
		if strings.HasPrefix(name, "~") && !exists(name) {
			return refusal.New(refusal.Path, fmt.Sprintf("the denied path %s does not exist, and its ~ is not expanded, so it would protect nothing", name),
				`write "$HOME" in place of ~`)
		}
	}
	for _, d := range documents {
		for _, path := range d.Policy.DenyWritePaths {
			if err := refuseWildcard(d.Source, path); err != nil {
				return err
			}
		}
	}
	return nil
}

func refuseWildcard(source, path string) error {
	if !strings.ContainsAny(path, "*?") || exists(path) {
		return nil
	}
	return refusal.New(refusal.Path, fmt.Sprintf("%s: %s looks like a pattern, but * and ? are ordinary characters and no such path exists, so it would protect nothing", source, path),
		"list each path, or deny the directory that holds them")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func absolutes(flag string, names []string) ([]string, error) {
	var paths []string
	for _, name := range names {
		path, err := Absolute(name)
		if err != nil {
			return nil, refusal.New(refusal.Path, fmt.Sprintf("%s %s: %v", flag, name, err), `write an absolute path without ".."`)
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// Absolute returns the clean absolute path that the kernel would take name for.
// [filepath.Abs] does not: it trusts $PWD, and takes "link/.." for ".".
func Absolute(name string) (string, error) {
	if !filepath.IsAbs(name) {
		dir, err := syscall.Getwd()
		if err != nil {
			return "", fmt.Errorf("find the working directory: %w", err)
		}
		name = dir + "/" + name
	}
	last := strings.LastIndex(name+"/", "/../")
	if last < 0 {
		return filepath.Clean(name), nil
	}
	last += len("/..")
	dir, err := filepath.EvalSymlinks(name[:last])
	return filepath.Join(dir, name[last:]), err
}
