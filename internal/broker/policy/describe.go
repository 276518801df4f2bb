package policy

import (
	"fmt"
	"slices"
	"strings"
)

// Describe says what the policy grants, a line for each topic.
func (p *Policy) Describe() []string {
	var lines []string
	say := func(topic, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("%-14s", topic)+fmt.Sprintf(format, args...))
	}
	say("read roots", "%s", quoted(p.Read))
	say("write roots", "%s", quoted(p.Write))
	say("file actions", "%s", listed(p.FileActions))
	say(Service.Key, "%s", p.describeSection(Service))
	bare := slices.DeleteFunc(slices.Concat(p.Services.Inspect, p.Services.Manage), func(name string) bool { return strings.ContainsAny(name, ".*?[") })
	if len(bare) > 0 {
		say("", "no unit matches %s: a name needs its type, such as .service", quoted(bare))
	}
	say(Container.Key, "%s", p.describeSection(Container))
	if s := p.Shell; s.Enabled {
		say("shell", "as %q, starting in %s", s.RunAs, quoted(s.Dirs))
		say("job limits", "%v, %d bytes of output, %d bytes of memory, %d tasks", s.MaxRuntime, s.MaxOutput, s.MaxMemory, s.MaxTasks)
		say("job network", "%s", p.Network.describe())
	} else {
		say("shell", "off")
	}
	switch {
	case p.AdminDenied:
		say("grants", "none (privilege.admin: deny)")
		return lines
	case p.Elevation:
		say("capabilities", "on request: %s", listed(p.Capabilities))
	case len(p.Capabilities) > 0:
		say("capabilities", "off (needs mode: full and enabled: true): %s", listed(p.Capabilities))
	default:
		say("capabilities", "none")
	}
	say("grants", "after an operator's approval, for at most %v; a root may be permanent", p.MaxTTL)
	return lines
}

func (p *Policy) describeSection(kind Kind) string {
	section := p.Section(kind)
	var parts []string
	add := func(class []string, names Patterns) {
		actions := slices.DeleteFunc(slices.Clone(section.Actions), func(a string) bool { return !slices.Contains(class, a) })
		if len(actions) > 0 && len(names) > 0 {
			parts = append(parts, listed(actions)+" on "+quoted(slices.Compact(slices.Sorted(slices.Values(names)))))
		}
	}
	add(kind.Reading, slices.Concat(section.Inspect, section.Manage))
	if !p.AdminDenied {
		add(kind.Managing, section.Manage)
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, "; ")
}

func (n Network) describe() string {
	switch {
	case n.Mode == Unrestricted:
		return "blocked until an operator approves " + NetworkUnrestricted
	case n.Mode == Allowlist && len(n.Destinations) > 0:
		return quoted(n.Destinations)
	}
	return Blocked
}

func quoted(list []string) string {
	if len(list) == 0 {
		return "none"
	}
	text := fmt.Sprintf("%q", list)
	return text[1 : len(text)-1]
}

func listed(words []string) string {
	if len(words) == 0 {
		return "none"
	}
	return strings.Join(words, ", ")
}
