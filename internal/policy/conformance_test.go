package policy

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"testing"
)

func TestPublishedDecodeCases(t *testing.T) {
	data, err := os.ReadFile("../../../shared/conformance/decode-cases.jsonl")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the contract's decode cases are not in ../shared/conformance")
	}
	check(t, err)
	for line := range bytes.Lines(data) {
		var c struct {
			Name, Input, InputHex, Canonical, Digest string
			Valid                                    bool
		}
		check(t, json.Unmarshal(line, &c))
		t.Run(c.Name, func(t *testing.T) {
			input, err := hex.AppendDecode([]byte(c.Input), []byte(c.InputHex))
			check(t, err)
			p, err := DecodeSuitePolicy(input)
			if (err == nil) != c.Valid {
				t.Fatalf("valid = %v, but got error %v", c.Valid, err)
			}
			if !c.Valid {
				return
			}
			if got := compile(t, p); string(got.PolicyBytes) != c.Canonical || got.PolicyDigest != c.Digest {
				t.Errorf("got %s %s, want %s %s", got.PolicyBytes, got.PolicyDigest, c.Canonical, c.Digest)
			}
		})
	}
}

func TestPublishedDigests(t *testing.T) {
	for want, p := range map[string]SuitePolicy{
		"5fa75530f3a164d6db32945a077e034af600820ea7993a23e299fc099452dfca": DenyWrite([]string{"/workspace/source", "/etc/secrets", "/workspace/cache"}),
		"2051c088dcadf8c9df216d7cec3eb1e91630a0d4b265fefcf59b4a3d3f6e9c0f": DenyWrite([]string{"/\ue000", "/\U00010000"}),
		"9899bbd329ff655b71385334ff9d2cdb5fb4b1f951c3f16ae4e90891aeb337c5": EgressAllow([]NetworkEndpoint{{"9.0.0.1", "TCP", 443}, {"10.0.0.2", "TCP", 80}}),
		"81cc908f3f1f03a4eb027ec9cec5cfcf6a9a4d2df0a40654db3fc02ac96586a5": EgressAllow(nil),
	} {
		if got, err := EffectivePolicy(p).Digest(); err != nil || got != "sha256:"+want {
			t.Errorf("%+v: got %s, %v; want %s", p, got, err, want)
		}
	}
}

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func compile(t fataler, p SuitePolicy) ProviderPayload {
	t.Helper()
	effective, err := Resolve(p, AdministrativePolicy{})
	check(t, err)
	payload, err := effective.Payload()
	check(t, err)
	return payload
}
