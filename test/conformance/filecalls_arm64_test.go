package conformance

// arm64 has only the *at forms.
var legacyCalls []fileCall
