package authority

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/plan"
)

// Terms are all that a job is allowed.
type Terms struct {
	Command, Dir string
	// Admin runs the job as uid 0, and not as User.
	Admin bool
	User  string
	// Read and Write are roots; none lies in another that gives as much.
	Read, Write []string
	// Exposed are the protected files that the job may use.
	Exposed               []string
	Network               policy.Network
	Runtime               time.Duration
	Output, Memory, Tasks uint64
	// Grants are the ids of the grants that the terms rely on.
	Grants []string
}

// Job returns the terms on which a command may run.
func (a Authority) Job(c api.Command) (Terms, error) {
	shell := a.Policy.Shell
	if !shell.Enabled {
		return Terms{}, api.Deny("shell.enabled", "is not true")
	}
	dir, err := policy.CleanPath(c.Dir)
	if err != nil {
		return Terms{}, api.Errorf(api.Invalid, "cannot start in %.256q: %v", c.Dir, err)
	}
	if c.Command == "" || strings.Contains(c.Command, "\x00") {
		return Terms{}, api.Errorf(api.Invalid, "the command is empty or contains NUL")
	}
	t := Terms{
		Command: c.Command, Dir: dir, Admin: c.Admin, User: shell.RunAs,
		Runtime: cmp.Or(time.Duration(c.RuntimeSeconds)*time.Second, shell.MaxRuntime),
		Memory:  cmp.Or(c.MemoryBytes, shell.MaxMemory),
		Tasks:   cmp.Or(uint64(c.Tasks), shell.MaxTasks),
		Output:  shell.MaxOutput,
	}
	switch {
	case t.Runtime > shell.MaxRuntime:
		return t, api.Deny("shell.max_runtime_seconds", "allows %v, not %v", shell.MaxRuntime, t.Runtime)
	case t.Memory > shell.MaxMemory:
		return t, api.Deny("shell.max_memory_bytes", "allows %d, not %d", shell.MaxMemory, t.Memory)
	case t.Memory < policy.MinMemory:
		return t, api.Errorf(api.Invalid, "the memory limit is in bytes, and no job can start in less than %d", policy.MinMemory)
	case t.Tasks > shell.MaxTasks:
		return t, api.Deny("shell.max_tasks", "allows %d, not %d", shell.MaxTasks, t.Tasks)
	}
	if c.Admin {
		g, ok := a.holding(policy.ShellAdmin)
		if !ok {
			return t, api.Deny(policy.ShellAdmin, "is not granted")
		}
		t.Grants = append(t.Grants, g.ID)
	}

	t.Network.Mode = policy.Blocked
	if g, ok := a.holding(policy.NetworkUnrestricted); ok {
		t.Network.Mode, t.Grants = policy.Unrestricted, append(t.Grants, g.ID)
	} else if a.Policy.Network.Mode == policy.Allowlist {
		t.Network = a.Policy.Network
	}
	return t, a.scope(&t)
}

// scope fills in the job's files. The longest grants come first, and one that
// adds nothing is passed over, so that its end does not end the job.
func (a Authority) scope(t *Terms) error {
	read, write := slices.Clone(a.Policy.Read), slices.Clone(a.Policy.Write)
	mayStart := covered(a.Policy.Shell.Dirs, t.Dir)
	for _, g := range slices.SortedStableFunc(slices.Values(a.Grants), longestFirst) {
		work := g.Access == api.AccessWork
		starts := work && g.Root != "" && !mayStart && plan.Within(t.Dir, g.Root)
		switch {
		case g.File != "" && work && !slices.Contains(t.Exposed, g.File):
			t.Exposed = append(t.Exposed, g.File)
		case g.Root != "" && work && (starts || !covered(write, g.Root)):
			write, mayStart = append(write, g.Root), mayStart || starts
		case g.Root != "" && !covered(read, g.Root) && !covered(write, g.Root):
			read = append(read, g.Root)
		default:
			continue
		}
		t.Grants = append(t.Grants, g.ID)
	}
	if !mayStart {
		return api.Deny("shell.cwd_roots", "has no root that holds %q, and no such root is delegated for work", t.Dir)
	}
	if !covered(read, t.Dir) && !covered(write, t.Dir) {
		return api.Deny("filesystem.read", "has no root that holds %q, and shell.cwd_roots grants no file access", t.Dir)
	}
	// Roots have no precedence, but in a plan the deepest rule wins.
	t.Write = minimal(write, nil)
	t.Read = minimal(read, t.Write)
	return nil
}

func longestFirst(a, b api.Grant) int {
	if a.Expires.IsZero() || b.Expires.IsZero() {
		return a.Expires.Compare(b.Expires)
	}
	return b.Expires.Compare(a.Expires)
}

func minimal(roots, wider []string) (kept []string) {
	for _, root := range slices.Sorted(slices.Values(roots)) {
		if !covered(kept, root) && !covered(wider, root) {
			kept = append(kept, root)
		}
	}
	return kept
}

// Within reports whether t gives a job nothing that wider does not.
func (t Terms) Within(wider Terms) bool {
	return t.User == wider.User && t.Runtime <= wider.Runtime && t.Memory <= wider.Memory && t.Tasks <= wider.Tasks &&
		all(t.Write, func(root string) bool { return covered(wider.Write, root) }) &&
		all(t.Read, func(root string) bool { return covered(wider.Read, root) || covered(wider.Write, root) }) &&
		(wider.Network.Mode == policy.Unrestricted || t.Network.Mode != policy.Unrestricted &&
			all(t.Network.Destinations, func(d string) bool { return slices.Contains(wider.Network.Destinations, d) }))
}

func all[E any](list []E, holds func(E) bool) bool {
	return !slices.ContainsFunc(list, func(e E) bool { return !holds(e) })
}
