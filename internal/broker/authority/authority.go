// Package authority decides what one agent may do, from the policy and its
// approved grants. It does no I/O: paths are judged lexically.
package authority

import (
	"cmp"
	"slices"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/plan"
)

// Authority is one agent's authority at one moment.
type Authority struct {
	Policy *policy.Policy
	// Ceiling bounds what grants can add; empty if the server has none.
	Ceiling string
	// Grants are the agent's approved, unexpired grants.
	Grants []api.Grant
}

func (a Authority) holding(capability string) (api.Grant, bool) {
	var longest api.Grant
	for _, g := range a.Grants {
		if slices.Contains(g.Capabilities, capability) && g.Expires.After(longest.Expires) {
			longest = g
		}
	}
	return longest, longest.ID != ""
}

func (a Authority) holds(capability string) bool {
	_, ok := a.holding(capability)
	return ok
}

// Resource allows an action on a unit or a container.
func (a Authority) Resource(kind policy.Kind, action, name string) error {
	if err := a.Action(kind, action); err != nil || a.holds(kind.Admin) {
		return err
	}
	switch section := a.Policy.Section(kind); {
	case section.Manage.Match(name):
		return nil
	case slices.Contains(kind.Managing, action):
		return api.Deny(kind.Key+".manage", "does not match %q", name)
	case !section.Inspect.Match(name):
		return api.Deny(kind.Key+".inspect", "does not match %q", name)
	}
	return nil
}

// Action allows an action on units or containers, whatever their names.
func (a Authority) Action(kind policy.Kind, action string) error {
	if a.Policy.AdminDenied && slices.Contains(kind.Managing, action) {
		return api.Deny("privilege.admin", "is deny, which forbids %s", action)
	}
	if !a.holds(kind.Admin) && !slices.Contains(a.Policy.Section(kind).Actions, action) {
		return api.Deny(kind.Key+".actions", "does not list %s", action)
	}
	return nil
}

// FileAction allows one of filesystem.actions. No grant widens that list.
func (a Authority) FileAction(action string) error {
	if !slices.Contains(a.Policy.FileActions, action) {
		return api.Deny("filesystem.actions", "does not list %s", action)
	}
	return nil
}

// Roots returns the policy's and the delegated roots for reading or for writing.
func (a Authority) Roots(access plan.Access) []string {
	roots := slices.Clone(a.Policy.Read)
	if access == plan.Write {
		roots = slices.Clone(a.Policy.Write)
	}
	for _, g := range a.Grants {
		if g.Root != "" && gives(g, access) {
			roots = append(roots, g.Root)
		}
	}
	return roots
}

// Root returns the outermost root that gives file operations this access to name.
func (a Authority) Root(name string, access plan.Access) (string, error) {
	roots, key, capability := a.Roots(access), "filesystem.read", policy.ReadAny
	if access == plan.Write {
		key, capability = "filesystem.write", policy.WriteAny
	}
	if a.holds(capability) {
		roots = append(roots, cmp.Or(a.Ceiling, "/"))
	}
	root, ok := outermost(roots, name)
	if !ok {
		return "", api.Deny(key, "has no root that holds %q, and no such root is delegated", name)
	}
	return root, nil
}

// Protected allows access to the contents of a protected file.
func (a Authority) Protected(name string, access plan.Access) error {
	if slices.ContainsFunc(a.Grants, func(g api.Grant) bool { return g.File == name && gives(g, access) }) {
		return nil
	}
	level := api.AccessRead
	if access == plan.Write {
		level = api.AccessWork
	}
	return api.Deny("protected file", "%q is an environment file or has several hard links, and needs a %s grant of its own", name, level)
}

func gives(g api.Grant, access plan.Access) bool {
	return access == plan.Read || g.Access == api.AccessWork
}

func outermost(roots []string, name string) (found string, ok bool) {
	for _, root := range roots {
		if plan.Within(name, root) && (!ok || len(root) < len(found)) {
			found, ok = root, true
		}
	}
	return found, ok
}

func covered(roots []string, name string) bool {
	_, ok := outermost(roots, name)
	return ok
}
