package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// CanonicalBytes returns the RFC 8785 form of the policy, sorted and without duplicates.
func (p EffectivePolicy) CanonicalBytes() ([]byte, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	data := SuitePolicy(p).normalized().encode()
	if len(data) > MaxPolicyBytes {
		return nil, tooLarge("the effective policy", MaxPolicyBytes)
	}
	return data, nil
}

// Digest returns the framed digest of the canonical bytes.
func (p EffectivePolicy) Digest() (string, error) {
	payload, err := p.Payload()
	return payload.PolicyDigest, err
}

// AuthoredBytes returns the RFC 8785 form with the author's order and
// duplicates, which is how an artifact stores a policy.
func (p SuitePolicy) AuthoredBytes() ([]byte, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	return p.encode(), nil
}

// encode writes a valid policy. The keys are fixed, so they stand here in RFC
// 8785's order; the tests compare the result with a general canonicalizer's.
func (p SuitePolicy) encode() []byte {
	size := 160
	for _, name := range p.DenyWritePaths {
		size += len(name) + len(`"",`)
	}
	if p.Network == nil {
		data := append(make([]byte, 0, size), `{"denyWritePaths":`...)
		return appendIdentity(appendList(data, p.DenyWritePaths, appendString), p.RequiredCapabilities, p.Version)
	}
	data := append(make([]byte, 0, size+60*len(p.Network.EgressAllow)), `{"network":{"egressAllow":`...)
	data = append(appendList(data, p.Network.EgressAllow, appendEndpoint), '}')
	return appendIdentity(data, p.RequiredCapabilities, p.Version)
}

// appendIdentity writes the two members that end a policy and a payload alike.
func appendIdentity(data []byte, capabilities []string, version string) []byte {
	data = appendList(append(data, `,"requiredCapabilities":`...), capabilities, appendString)
	return append(appendString(append(data, `,"version":`...), version), '}')
}

func appendList[T any](data []byte, list []T, appendEntry func([]byte, T) []byte) []byte {
	data = append(data, '[')
	for i, entry := range list {
		if i > 0 {
			data = append(data, ',')
		}
		data = appendEntry(data, entry)
	}
	return append(data, ']')
}

func appendEndpoint(data []byte, e NetworkEndpoint) []byte {
	data = appendString(append(data, `{"address":`...), e.Address)
	data = strconv.AppendInt(append(data, `,"port":`...), int64(e.Port), 10)
	return append(data, `,"protocol":"TCP"}`...)
}

func appendString(data []byte, text string) []byte {
	// The only error is invalid UTF-8, which validation has refused.
	data, _ = jsontext.AppendQuote(data, text)
	return data
}

func digest(canonical []byte) string {
	hash := sha256.New()
	// The frame says v1 for both versions of the policy.
	hash.Write(binary.BigEndian.AppendUint64([]byte("agentsuite-effective-policy\x00v1\x00"), uint64(len(canonical))))
	hash.Write(canonical)
	return "sha256:" + hex.EncodeToString(hash.Sum(nil))
}
