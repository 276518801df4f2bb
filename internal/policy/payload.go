package policy

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
)

// ProviderPayload carries an effective policy to the provider that enforces it.
type ProviderPayload struct {
	Version              string
	PolicyBytes          []byte
	PolicyDigest         string
	RequiredCapabilities []string
}

const compileAgain = "compile the payload again from its policy"

// Payload returns the canonical bytes with their digest.
func (p EffectivePolicy) Payload() (ProviderPayload, error) {
	data, err := p.CanonicalBytes()
	if err != nil {
		return ProviderPayload{}, err
	}
	return ProviderPayload{p.Version, data, digest(data), slices.Clone(p.RequiredCapabilities)}, nil
}

// MarshalJSON returns the payload on one line, in RFC 8785 form.
func (p ProviderPayload) MarshalJSON() ([]byte, error) {
	data := make([]byte, 0, base64.StdEncoding.EncodedLen(len(p.PolicyBytes))+256)
	data = base64.StdEncoding.AppendEncode(append(data, `{"policyBytes":"`...), p.PolicyBytes)
	data = appendString(append(data, `","policyDigest":`...), p.PolicyDigest)
	return appendIdentity(data, p.RequiredCapabilities, p.Version), nil
}

// DecodePayload decodes the envelope strictly. It verifies nothing: see [VerifyPayload].
func DecodePayload(data []byte) (ProviderPayload, error) {
	var p ProviderPayload
	keys := []string{"version", "policyBytes", "policyDigest", "requiredCapabilities"}
	absent := slices.Clone(keys)
	err := readDocument(data, MaxPayloadBytes, keys, func(r *reader, key string) {
		absent = slices.DeleteFunc(absent, func(k string) bool { return k == key })
		switch key {
		case "version":
			p.Version = r.text()
		case "policyBytes":
			p.PolicyBytes = r.base64()
		case "policyDigest":
			p.PolicyDigest = r.text()
		case "requiredCapabilities":
			p.RequiredCapabilities = readList(r, key, (*reader).text)
		}
	})
	if err == nil && len(absent) > 0 {
		err = missing(absent[0], compileAgain)
	}
	if err != nil {
		return ProviderPayload{}, err
	}
	return p, nil
}

func (r *reader) base64() []byte {
	text := r.text()
	data, err := base64.StdEncoding.Strict().DecodeString(text)
	// Go's decoder skips line breaks, even when strict.
	if err != nil || strings.Contains(text, "\n") || strings.Contains(text, "\r") {
		r.fail("not standard base64", "use the standard alphabet, with padding and no line breaks")
	}
	return data
}

// VerifyPayload returns the policy in a payload whose digest matches its bytes,
// whose bytes are valid and exactly canonical, and whose envelope agrees with them.
func VerifyPayload(p ProviderPayload) (EffectivePolicy, error) {
	if actual := digest(p.PolicyBytes); actual != p.PolicyDigest {
		return EffectivePolicy{}, &Error{
			Place:    "policyDigest",
			Problem:  "digest mismatch: the payload states " + quote(p.PolicyDigest) + ", but policyBytes have " + actual,
			Fix:      compileAgain,
			Tampered: true,
		}
	}
	inner, err := decodeSuitePolicy(p.PolicyBytes)
	switch {
	case err != nil:
		err.Place = strings.TrimSuffix("policyBytes: "+err.Place, ": ")
	case !bytes.Equal(inner.normalized().encode(), p.PolicyBytes):
		err = &Error{Place: "policyBytes", Problem: "not canonical (RFC 8785, entries sorted, no duplicates, no final newline)", Fix: compileAgain}
	case p.Version != inner.Version:
		err = &Error{Place: "version", Problem: quote(p.Version) + " differs from the policy's " + quote(inner.Version), Fix: compileAgain}
	case !slices.Equal(p.RequiredCapabilities, inner.RequiredCapabilities):
		err = &Error{Place: "requiredCapabilities", Problem: "differs from the policy's [" + quote(inner.RequiredCapabilities[0]) + "]", Fix: compileAgain}
	default:
		return EffectivePolicy(inner), nil
	}
	return EffectivePolicy{}, err
}
