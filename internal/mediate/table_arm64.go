package mediate

// legacyEntries is empty: arm64 has only the *at calls.
func legacyEntries() []entry { return nil }
