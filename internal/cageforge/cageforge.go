// Package cageforge turns Cageforge TOML profiles, as of about release 0.7,
// into a plan and the settings of a launch. It does no I/O.
//
//	profile, err := cageforge.Load("agent.toml", data, "")
//	launch, err := cageforge.Resolve(profile, nil, cageforge.Context{Dir: dir, Env: os.Environ()})
//
// Errors are refusals that name the file, line and column.
package cageforge

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"agentsuite-provider/internal/refusal"
)

// Profile is one valid profile, merged with its parents and their Linux overlays.
type Profile struct {
	source string
	// preset is the name of the preset that this is, if any.
	preset string
	settings
}

// Load checks a whole file and returns the named profile, or with no name the
// file's default one. Source is the file as its user knows it.
func Load(source string, data []byte, name string) (Profile, error) {
	root, err := parse(source, data)
	if err != nil {
		return Profile{}, err
	}
	root.keys("default_profile", "profiles")
	profiles := root.get("profiles")
	for profileName, profile := range profiles.entries() {
		checkProfile(profileName, profile)
	}
	if preferred := root.get("default_profile"); preferred != nil {
		if profiles.get(preferred.text()) == nil {
			preferred.fail("there is no profile %q", preferred.text())
		} else if name == "" {
			name = preferred.text()
		}
	}
	if root.doc.err != nil {
		return Profile{}, root.doc.err
	}
	chosen := profiles.get(name)
	if chosen == nil {
		return Profile{}, noProfile(source, name, profiles)
	}

	p := Profile{source: source + ":" + name}
	for _, profile := range lineage(profiles, chosen) {
		p.apply(profile)
		p.apply(profile.get("platforms").get("linux"))
	}
	p.validate()
	if root.doc.err != nil {
		return Profile{}, root.doc.err
	}
	return p, nil
}

func noProfile(source, name string, profiles *node) error {
	names := slices.Sorted(maps.Keys(profiles.table()))
	if len(names) == 0 {
		return refusal.New(refusal.InvalidPolicy, source+" has no profiles", "add a [profiles.NAME] table")
	}
	cause := fmt.Sprintf("%s has no profile %q", source, name)
	if name == "" {
		cause = source + " has no default_profile and no profile was named"
	}
	return refusal.New(refusal.InvalidPolicy, cause, "name one of: "+strings.Join(names, ", "))
}

// checkProfile makes the checks that hold for every profile, chosen or not.
func checkProfile(name string, profile *node) {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if strings.IndexAny(name, alphanumeric) != 0 || strings.Trim(name, alphanumeric+"_-") != "" {
		profile.fail("a profile's name is letters, digits, _ and -, and starts with a letter or digit")
	}
	profile.keys(slices.Concat(settingsKeys, []string{"inherits", "platforms"})...)
	new(settings).apply(profile)
	var parents keyed[*node]
	parents.merge(profile.get("inherits"), (*node).textKey)

	platforms := profile.get("platforms")
	platforms.keys("linux", "macos", "windows")
	for _, overlay := range platforms.entries() {
		overlay.keys(settingsKeys...)
		new(settings).apply(overlay)
	}
}

// lineage lists a profile after its ancestors, depth first, each once.
func lineage(profiles, chosen *node) []*node {
	var order []*node
	placed := map[string]bool{}
	var visit func(profile *node)
	visit = func(profile *node) {
		placed[profile.key] = false
		for _, parent := range profile.get("inherits").list() {
			name := parent.text()
			switch done, seen := placed[name]; {
			case profiles.get(name) == nil:
				parent.fail("there is no profile %q", name)
			case !seen:
				visit(profiles.get(name))
			case !done:
				parent.fail("inheriting from %q makes a cycle", name)
			}
		}
		placed[profile.key] = true
		order = append(order, profile)
	}
	visit(chosen)
	return order
}
