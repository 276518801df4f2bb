package launch

import "agentsuite-provider/internal/seccomp"

// legacySetIDRules is empty: arm64 has only the *at calls.
func legacySetIDRules() []seccomp.Rule { return nil }
