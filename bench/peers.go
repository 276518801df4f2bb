package main

import (
	"encoding/json"
	"fmt"
)

// launchPeers sets us beside the sandboxes of coding agents. Those always deny
// the network, so we do too.
func launchPeers(s *site) (results []result) {
	dirs := s.directories(numbered("work/d", 32)...)
	wrapper := s.wrapper(s.denyWrite(dirs...), s.allowTCP())
	for _, peer := range []struct {
		name    string
		wrapper func(dirs []string) []string
	}{{"sandbox-runtime", s.sandboxRuntime}, {"codex sandbox", s.codex}} {
		work := "Launch, 32 denied directories and no network, beside " + peer.name
		ending := attempt(func() {
			bare := s.bare()
			theirs := s.launch(peer.name, bare, s.denying(dirs[0], peer.wrapper(dirs)))
			ours := s.launch("", bare, wrapper)
			s.race(1, ours, theirs)
			results = append(results, versus(work, ours, theirs, 0))
		})
		if ending != nil {
			ending.Work = work
			results = append(results, result(*ending))
		}
	}
	return results
}

func (s *site) sandboxRuntime(dirs []string) []string {
	return []string{need("srt"), "--settings", s.document(fmt.Appendf(nil,
		`{"filesystem":{"denyRead":[],"allowWrite":[%s],"denyWrite":%s},"network":{"allowedDomains":[],"deniedDomains":[]}}`,
		must(json.Marshal(s.path("work"))), must(json.Marshal(dirs)))), "--"}
}

func (s *site) codex(dirs []string) []string {
	config := fmt.Appendf(nil, "[permissions.bench.filesystem]\n'/' = 'read'\n%q = 'write'\n", s.path("work"))
	for _, dir := range dirs {
		config = fmt.Appendf(config, "%q = 'read'\n", dir)
	}
	s.directories("home/.codex")
	s.file("home/.codex/config.toml", config)
	return []string{need("codex"), "sandbox", "--permission-profile", "bench", "--"}
}
