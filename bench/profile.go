package main

import (
	"fmt"
	"strings"
)

// profile returns the flags for a Cageforge profile with the given tables.
func (s *site) profile(filesystem, network string) []string {
	return []string{"--workspace", s.path("work"), "--cageforge", s.document(fmt.Appendf(nil,
		"default_profile = 'p'\n[profiles.p.filesystem]\n%s\n[profiles.p.network]\n%s\n", filesystem, network))}
}

func launchProfiles(s *site) []result {
	const (
		offline   = "mode = 'disabled'"
		oneDomain = "mode = 'enabled'\ndomain_mode = 'restricted'\ndomains = [{pattern = 'example.com', access = 'allow'}]"
		workspace = "rules = [{target = 'root', access = 'read'}, {target = 'workspace-root', access = 'write'}]"
	)
	dirs, git, bare := s.directories(numbered("work/d", 32)...), s.directories("work/.git"), s.bare()
	rules := []string{"{target = 'root', access = 'write'}"}
	for _, dir := range dirs {
		rules = append(rules, fmt.Sprintf("{target = 'absolute', path = %q, access = 'read'}", dir))
	}
	readOnly := "security.dangerously_allow_git_write = true\nrules = [" + strings.Join(rules, ", ") + "]"

	var results []result
	for _, c := range []struct {
		work, denied     string
		profile, payload []string
	}{
		{"32 read-only directories, no network", dirs[0],
			s.profile(readOnly, offline), append(s.denyWrite(dirs...), s.allowTCP()...)},
		{"writable workspace, no network", git[0],
			s.profile(workspace, offline), append(s.denyWrite(git...), s.allowTCP()...)},
		{"writable workspace, one domain", git[0],
			s.profile(workspace, oneDomain), append(s.denyWrite(git...), s.allowTCP(endpoints(1)...)...)},
	} {
		ours := s.launch("", bare, s.denying(c.denied, s.wrapper(c.profile)))
		payloads := s.launch("payloads", bare, s.wrapper(c.payload))
		s.race(1, ours, payloads)
		results = append(results, versus("Launch with a profile: "+c.work, ours, payloads, 1.5))
	}
	return results
}
