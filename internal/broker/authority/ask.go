package authority

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/plan"
)

const (
	defaultFileTTL = 15 * time.Minute
	maxReason      = 500
)

// Ask checks a request for more authority and returns it in the explicit form
// that an operator approves. Checking that form again changes nothing.
func (a Authority) Ask(ask api.Ask) (api.Ask, error) {
	if a.Policy.AdminDenied {
		return ask, api.Deny("privilege.admin", "is deny, which forbids every grant")
	}
	// An operator decides on this text, so none of it may be invisible.
	if len(ask.Reason) > maxReason || strings.ContainsFunc(ask.Reason+ask.Root+ask.File, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return ask, api.Errorf(api.Invalid, "the path and the reason must be printable, and the reason at most %d bytes", maxReason)
	}
	var err error
	switch wantsPath := ask.Root != "" || ask.File != ""; {
	case wantsPath == (len(ask.Capabilities) > 0), ask.Root != "" && ask.File != "":
		err = api.Errorf(api.Invalid, "ask for exactly one of capabilities, root and file")
	case !wantsPath:
		err = a.askCapabilities(&ask)
	case ask.Access != api.AccessRead && ask.Access != api.AccessWork:
		err = api.Errorf(api.Invalid, "access must be read or work, not %.64q", ask.Access)
	case ask.Root != "":
		err = a.askRoot(&ask)
	default:
		err = a.askFile(&ask)
	}
	if ttl := time.Duration(ask.TTLSeconds) * time.Second; err == nil && ttl > a.Policy.MaxTTL {
		err = api.Deny("grant.max_ttl_minutes", "allows %v, not %v", a.Policy.MaxTTL, ttl)
	}
	return ask, err
}

func (a Authority) askCapabilities(ask *api.Ask) error {
	if ask.TTLSeconds == 0 || ask.Access != "" {
		return api.Errorf(api.Invalid, "capabilities need a TTL, and take no access")
	}
	var names []string
	for _, name := range ask.Capabilities {
		names = append(names, strings.ToLower(strings.TrimSpace(name)))
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	ask.Capabilities = names
	if slices.Contains(names, policy.NetworkUnrestricted) {
		if len(names) > 1 {
			return api.Errorf(api.Invalid, "%s is approved separately; ask for it alone", policy.NetworkUnrestricted)
		}
		if a.Policy.Network.Mode == policy.Unrestricted {
			return nil
		}
		if !a.Policy.Elevation {
			return api.Deny("network.mode", "is not unrestricted, and capabilities are off")
		}
	}
	if !a.Policy.Elevation {
		return api.Deny("mode", "must be full, with enabled and features.full_mode_enabled, before a capability can be granted")
	}
	if slices.Equal(names, []string{policy.Full}) {
		preset := slices.DeleteFunc(policy.Preset(), func(c string) bool { return !slices.Contains(a.Policy.Capabilities, c) })
		if len(preset) > 0 {
			ask.Capabilities = slices.Sorted(slices.Values(preset))
		}
	}
	for _, name := range ask.Capabilities {
		if !slices.Contains(a.Policy.Capabilities, name) {
			return api.Deny("capabilities", "does not list %.64q", name)
		}
	}
	return nil
}

func (a Authority) askRoot(ask *api.Ask) error {
	root, err := policy.CleanRoot(ask.Root)
	switch {
	case err != nil:
		return api.Errorf(api.Invalid, "%.256q cannot be a root: %v", ask.Root, err)
	case a.Ceiling == "":
		return api.Deny("--ceiling", "is not set on the server, so no root can be delegated")
	case !plan.Within(root, a.Ceiling):
		return api.Deny("--ceiling", "is %q, which does not hold %q", a.Ceiling, root)
	}
	ask.Root = root
	return nil
}

func (a Authority) askFile(ask *api.Ask) error {
	file, err := policy.CleanPath(ask.File)
	if err != nil {
		return api.Errorf(api.Invalid, "cannot use %.256q: %v", ask.File, err)
	}
	ask.File = file
	ask.TTLSeconds = cmp.Or(ask.TTLSeconds, uint32(min(defaultFileTTL, a.Policy.MaxTTL)/time.Second))
	if _, err := a.Root(file, plan.Read); err != nil || ask.Access == api.AccessRead {
		return err
	}
	_, err = a.Root(file, plan.Write)
	return err
}
