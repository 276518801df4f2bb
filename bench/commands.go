package main

// otherCommands times the subcommands that start nothing, beside a whole run.
func otherCommands(s *site) []result {
	paths, flags := s.mixedPolicies()
	run := s.launch("run", nil, s.wrapper(flags))
	checking := s.program("", append(s.provider("check"), flags...)...)
	explaining := s.program("", append(append(s.provider("explain"), flags...), paths[0])...)
	doctor := s.program("", s.provider("doctor")...)
	s.race(1, run, checking, explaining, doctor)
	return []result{
		versus("check, 32 paths and 16 endpoints", checking, run, 0),
		versus("explain, 32 paths and 16 endpoints", explaining, run, 0),
		versus("doctor", doctor, run, 0),
	}
}
