package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// Limits on a policy.
const (
	MaxBytes   = 256 << 10
	MaxEntries = 1024
	maxText    = 4095
)

// MinMemory is the least memory limit of a job. With far less, its launcher
// fails before it can say why.
const MinMemory = 1 << 20

// Host is what the server adds to validation.
type Host struct {
	// MaxTTL is the longest grant that the server allows.
	MaxTTL time.Duration
	// CheckRoot says why a clean absolute path cannot be a root on this host.
	CheckRoot func(string) error
}

// ReadFile returns the text of a policy file, or enough for Parse to refuse it.
func ReadFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, MaxBytes+1))
}

// Parse validates the policy in text. A refusal is an [*Error] that names file.
func Parse(file string, text []byte, host Host) (*Policy, error) {
	var problems []Problem
	var p *Policy
	if top, ok := document(text, &problems); ok {
		p = host.policy(top)
	}
	if len(problems) > 0 {
		slices.SortStableFunc(problems, func(a, b Problem) int { return a.Line - b.Line })
		return nil, &Error{file, problems}
	}
	return p, nil
}

func document(text []byte, problems *[]Problem) (top value, ok bool) {
	top = value{line: 1, problems: problems}
	if len(text) > MaxBytes {
		top.refuse("the file is larger than %d bytes", MaxBytes)
		return top, false
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
				top.line, err = max(syntax.Mark.Line, 1), errors.New(syntax.Message)
				// A fault in the encoding comes with an offset, and no line.
				if syntax.Stage == yaml.ReaderStage {
					top.line = 1 + bytes.Count(text[:min(syntax.Mark.Index, len(text))], []byte("\n"))
					err = fmt.Errorf("%w; save it as UTF-8 text", err)
				}
			}
			top.refuse("not valid YAML: %v", err)
			return top, false
		}
		next := top.child("", doc.Content[0].Line, doc.Content[0])
		if next.node == nil {
			continue
		}
		if top.node != nil {
			next.refuse("a second YAML document starts here; a policy is one document")
			return top, false
		}
		top = next
	}
	if top.node == nil {
		top.refuse("the file is empty; a policy needs at least version and mode")
	}
	return top, top.is(yaml.MappingNode, "!!map", "a mapping of keys to values")
}

func (h Host) policy(top value) *Policy {
	f := top.fields("version", "mode", "enabled", "features", "capabilities", "filesystem", "network",
		"services", "docker", "shell", "privilege", "replay", "grant",
		"compose", "packages", "users", "groups", "firewall", "diagnostics")
	if f["version"].integer() != 1 {
		f["version"].refuse("is required, and must be 1")
	}
	if f["mode"].node == nil {
		f["mode"].refuse("is required: controlled, scoped or full")
	}
	p := &Policy{
		Mode:     f["mode"].choice("", "controlled", "scoped", Full),
		Network:  network(f["network"]),
		Services: resources(f["services"], Service),
		Docker:   resources(f["docker"], Container),
		Shell:    h.shell(f["shell"]),
		MaxTTL:   h.maxTTL(f["grant"]),
	}

	enabled, gate := f["enabled"].flag(), f["features"].fields("full_mode_enabled")["full_mode_enabled"].flag()
	p.Elevation = p.Mode == Full && enabled
	if p.Elevation && !gate {
		f["enabled"].refuse("mode: full can be enabled only with features.full_mode_enabled: true")
	}
	p.Capabilities = words(f["capabilities"], fold, append(Preset(), NetworkUnrestricted), nil)
	if p.Mode == Full && f["capabilities"].node == nil {
		p.Capabilities = Preset()
	}

	files := f["filesystem"].fields("read", "write", "actions")
	p.Read, p.Write = h.roots(files["read"]), h.roots(files["write"])
	actions := []string{"read", "list", "stat", "hash", "write", "patch", "mkdir", "copy", "move", "remove", "remove_recursive", "chmod", "chown"}
	if p.FileActions = words(files["actions"], fold, actions, onlyStar); len(p.FileActions) == 0 {
		p.FileActions = []string{"read", "write", "mkdir"}
	}

	admin := f["privilege"].fields("admin")["admin"]
	if admin.node != nil && admin.node.Value == "allow" {
		admin.refuse(`"allow" is not supported: privileged actions go through the broker; use broker-only`)
	} else {
		p.AdminDenied = admin.choice("", "deny", "broker-only") == "deny"
	}

	replay := f["replay"].fields("require_idempotency_for_safe_writes", "blind_retry_non_replay_safe")
	replay["require_idempotency_for_safe_writes"].flag()
	if retry := replay["blind_retry_non_replay_safe"]; retry.flag() {
		retry.refuse("must be false: an unknown outcome is never retried")
	}

	unsupportedList(f["diagnostics"])
	for _, key := range []string{"compose", "packages", "users", "groups", "firewall"} {
		section := f[key].fields("inspect", "manage", "actions")
		unsupportedList(section["inspect"])
		unsupportedList(section["manage"])
		unsupportedList(section["actions"])
	}
	return p
}

func unsupportedList(v value) {
	if v.is(yaml.SequenceNode, "!!seq", "a list") && len(v.node.Content) > 0 {
		v.refuse("is not supported; remove it or leave it empty")
	}
}

func unsupportedFlag(v value) {
	if v.flag() {
		v.refuse("is not supported; remove it or set it to false")
	}
}

func fold(word string) string { return strings.ToLower(strings.TrimSpace(word)) }

func exact(word string) string { return word }

func onlyStar(pattern, _ string) bool { return pattern == "*" }

func glob(pattern, word string) bool { return Patterns{pattern}.Match(word) }

// words reads a list drawn from known, and expands the wildcards that match allows.
func words(v value, normal func(string) string, known []string, match func(pattern, word string) bool) (chosen []string) {
	v.items(func(item value, text string) {
		pattern, found := normal(text), false
		for _, word := range known {
			if word == pattern || match != nil && match(pattern, word) {
				if found = true; !slices.Contains(chosen, word) {
					chosen = append(chosen, word)
				}
			}
		}
		if !found {
			item.refuse("%q is not one of %s", text, strings.Join(known, ", "))
		}
	})
	return chosen
}

func resources(v value, kind Kind) (r Resources) {
	f := v.fields("inspect", "manage", "actions")
	f["inspect"].items(func(_ value, name string) { r.Inspect = append(r.Inspect, name) })
	f["manage"].items(func(_ value, name string) { r.Manage = append(r.Manage, name) })
	r.Actions = words(f["actions"], exact, slices.Concat(kind.Reading, kind.Managing), glob)
	return r
}

func network(v value) Network {
	f := v.fields("mode", "destinations", "unrestricted_requires_separate_approval")
	f["unrestricted_requires_separate_approval"].flag()
	n := Network{Mode: f["mode"].choice(Blocked, Blocked, Allowlist, Unrestricted)}
	f["destinations"].items(func(item value, text string) {
		if err := checkDestination(text); err != nil {
			item.refuse("%q %v", text, err)
		}
		n.Destinations = append(n.Destinations, text)
	})
	return n
}

func (h Host) shell(v value) Shell {
	f := v.fields("enabled", "cwd_roots", "max_runtime_seconds", "max_output_bytes", "max_memory_bytes", "max_tasks", "run_as", "allow_host_read")
	unsupportedFlag(f["allow_host_read"])
	s := Shell{
		Enabled:    f["enabled"].flag(),
		Dirs:       h.roots(f["cwd_roots"]),
		RunAs:      f["run_as"].text("vps-agent-exec"),
		MaxRuntime: time.Duration(f["max_runtime_seconds"].limit(300, 1<<31-1)) * time.Second,
		MaxOutput:  f["max_output_bytes"].limit(1<<20, 16<<20),
		MaxMemory:  f["max_memory_bytes"].limit(512<<20, 1<<62),
		MaxTasks:   f["max_tasks"].limit(100, 1<<21),
	}
	if s.MaxMemory < MinMemory {
		f["max_memory_bytes"].refuse("is in bytes, and no job can start in less than %d", MinMemory)
	}
	if name, _, _ := strings.Cut(s.RunAs, ":"); name == "root" || name == "0" {
		f["run_as"].refuse("cannot be root; a job runs as uid 0 only under a %s grant", ShellAdmin)
	}
	return s
}

func (h Host) maxTTL(v value) time.Duration {
	f := v.fields("required", "max_ttl_minutes", "out_of_band_approval", "step_up_auth")
	f["required"].flag()
	unsupportedFlag(f["out_of_band_approval"])
	unsupportedFlag(f["step_up_auth"])
	ttl := f["max_ttl_minutes"]
	minutes := ttl.integer()
	if minutes < 0 {
		ttl.refuse("cannot be negative")
	} else if minutes > int64(h.MaxTTL/time.Minute) {
		ttl.refuse("%d minutes is above the server's maximum of %v (--max-ttl)", minutes, h.MaxTTL)
	}
	return min(time.Duration(cmp.Or(minutes, 60))*time.Minute, h.MaxTTL)
}

func (h Host) roots(v value) (roots []string) {
	v.items(func(item value, text string) {
		root, err := CleanRoot(text)
		if err == nil {
			err = h.CheckRoot(root)
		}
		if err != nil {
			item.refuse("%q cannot be a root: %v", text, err)
		}
		roots = append(roots, root)
	})
	return roots
}

// CleanRoot returns the directory that a root stands for.
func CleanRoot(text string) (string, error) {
	if dir, ok := strings.CutSuffix(text, "/**"); ok {
		text = dir + "/"
	}
	if strings.ContainsAny(text, "*?[") {
		return "", errors.New("it has a wildcard, and only one trailing /** is allowed")
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		return "", errors.New("it has a control character")
	}
	return CleanPath(text)
}

// CleanPath returns the clean form of an absolute path that has no "..".
func CleanPath(text string) (string, error) {
	switch {
	case !path.IsAbs(text):
		return "", errors.New("it is not absolute")
	case len(text) > maxText:
		return "", fmt.Errorf("it is longer than %d bytes", maxText)
	case strings.Contains(text+"/", "/../"):
		return "", errors.New(`it contains ".."`)
	case strings.Contains(text, "\x00"):
		return "", errors.New("it contains NUL")
	}
	return path.Clean(text), nil
}
