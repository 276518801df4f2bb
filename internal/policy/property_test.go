package policy

import (
	"bytes"
	"encoding/json"
	"flag"
	"math/big"
	"os"
	"reflect"
	"slices"
	"testing"
	"unicode/utf16"

	"github.com/gowebpki/jcs"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A default, so that CI repeats itself; -rapid.seed on the command line wins.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func paths() *rapid.Generator[[]string] {
	name := rapid.StringOfN(rapid.SampledFrom([]rune("ab\"\\\x01\b\n\x1f\x7f<é\u2028\ud7ff\ue000\uffff\U00010000\U0010ffff")), 1, 3, -1)
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"/", "/a/shared/prefix", "/a/longer/shared/prefix/"}).Draw(t, "prefix") + name.Draw(t, "name")
	}), 1, 20)
}

func endpoints() *rapid.Generator[[]NetworkEndpoint] {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) NetworkEndpoint {
		address := rapid.SampledFrom([]string{"9.0.0.1", "10.0.0.2", "10.0.0.10"}).Draw(t, "address")
		return NetworkEndpoint{address, ProtocolTCP, rapid.SampledFrom([]int{1, 80, 443, 65535}).Draw(t, "port")}
	}), 0, 12)
}

// general serializes p with encoding/json and a general canonicalizer.
func general(t fataler, p SuitePolicy) []byte {
	type endpoint struct {
		Protocol string `json:"protocol"`
		Port     int    `json:"port"`
		Address  string `json:"address"`
	}
	document := struct {
		Version      string                `json:"version"`
		Capabilities []string              `json:"requiredCapabilities"`
		Paths        []string              `json:"denyWritePaths,omitempty"`
		Network      map[string][]endpoint `json:"network,omitempty"`
	}{Version: p.Version, Capabilities: p.RequiredCapabilities, Paths: p.DenyWritePaths}
	if p.Network != nil {
		list := []endpoint{}
		for _, e := range p.Network.EgressAllow {
			list = append(list, endpoint{e.Protocol, e.Port, e.Address})
		}
		document.Network = map[string][]endpoint{"egressAllow": list}
	}
	data, err := json.Marshal(document)
	check(t, err)
	data, err = jcs.Transform(data)
	check(t, err)
	return data
}

func roundTrip(t fataler, p SuitePolicy) {
	authored, err := p.AuthoredBytes()
	check(t, err)
	if want := general(t, p); !bytes.Equal(authored, want) {
		t.Fatalf("got %s, want %s", authored, want)
	}
	if decoded, err := DecodeSuitePolicy(authored); err != nil || !reflect.DeepEqual(decoded, p) {
		t.Fatalf("%s decodes to %+v, %v", authored, decoded, err)
	}
	data, err := compile(t, p).MarshalJSON()
	check(t, err)
	payload, err := DecodePayload(data)
	check(t, err)
	effective, err := VerifyPayload(payload)
	check(t, err)
	if want := general(t, SuitePolicy(effective)); !bytes.Equal(payload.PolicyBytes, want) {
		t.Fatalf("got %s, want %s", payload.PolicyBytes, want)
	}
}

func TestBytesAreRFC8785AndRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		roundTrip(t, DenyWrite(paths().Draw(t, "paths")))
		roundTrip(t, EgressAllow(endpoints().Draw(t, "endpoints")))
	})
}

func TestPathsComposeToTheirUnionInUTF16Order(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		authored, extra := paths().Draw(t, "authored"), paths().Draw(t, "extra")
		before := slices.Concat(authored, extra)
		want := slices.Compact(slices.SortedFunc(slices.Values(before), func(a, b string) int {
			return slices.Compare(utf16.Encode([]rune(a)), utf16.Encode([]rune(b)))
		}))
		got, err := Resolve(DenyWrite(authored), AdministrativePolicy{DenyWritePaths: extra})
		if err != nil || !slices.Equal(got.DenyWritePaths, want) {
			t.Fatalf("got %q, %v; want %q", got.DenyWritePaths, err, want)
		}
		if clear(got.DenyWritePaths); !slices.Equal(slices.Concat(authored, extra), before) {
			t.Fatalf("the inputs were changed or aliased")
		}
	})
}

func TestEndpointsComposeToTheirIntersection(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := EgressAllow(endpoints().Draw(t, "a")).Network, EgressAllow(endpoints().Draw(t, "b")).Network
		before := slices.Concat(a.EgressAllow, b.EgressAllow)
		got, err := Resolve(SuitePolicy{SchemaVersionV2, nil, a, []string{NetworkEgressAllow}}, AdministrativePolicy{Network: b})
		check(t, err)
		check(t, got.Validate())
		for _, e := range before {
			if slices.Contains(got.Network.EgressAllow, e) != (slices.Contains(a.EgressAllow, e) && slices.Contains(b.EgressAllow, e)) {
				t.Fatalf("wrong about %v in %v", e, got.Network.EgressAllow)
			}
		}
		if clear(got.Network.EgressAllow); !slices.Equal(slices.Concat(a.EgressAllow, b.EgressAllow), before) {
			t.Fatalf("the inputs were changed or aliased")
		}
	})
}

func TestPortsAgreeWithExactArithmetic(t *testing.T) {
	numbers := rapid.StringMatching(`-?(0|[1-9][0-9]{0,4}0{0,3})(\.0{0,3}[0-9]0{0,2})?([eE][+-]?0?[0-6])?`)
	rapid.Check(t, func(t *rapid.T) {
		for _, number := range rapid.SliceOfN(numbers, 20, 20).Draw(t, "numbers") {
			want := 0
			if exact, _ := new(big.Rat).SetString(number); exact.IsInt() && exact.Sign() > 0 && exact.Cmp(big.NewRat(65535, 1)) <= 0 {
				want = int(exact.Num().Int64())
			}
			if got := exactPort(number); got != want {
				t.Fatalf("%s: got %d, want %d", number, got, want)
			}
		}
	})
}

func FuzzDecodeSuitePolicy(f *testing.F) {
	f.Add([]byte(v1(`"/b","/\ud83d\ude00"`)))
	f.Add([]byte(v2("10.0.0.1", "TCP", "4.43e2")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := DecodeSuitePolicy(data); err == nil {
			if !json.Valid(data) {
				t.Fatalf("accepted what is not JSON")
			}
			roundTrip(t, p)
		}
	})
}

func FuzzDecodeAdministrativePolicy(f *testing.F) {
	f.Add([]byte(`{"denyWritePaths":["/b"]}`))
	f.Add([]byte(`{"network":{"egressAllow":[]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if admin, err := DecodeAdministrativePolicyForVersion(data, SchemaVersion); err == nil && len(admin.DenyWritePaths) < MaxEntries {
			if p, err := Resolve(DenyWrite([]string{"/a"}), admin); err != nil || !slices.Contains(p.DenyWritePaths, "/a") {
				t.Fatalf("loosened to %+v, %v", p, err)
			}
		}
		if admin, err := DecodeAdministrativePolicyForVersion(data, SchemaVersionV2); err == nil {
			if p, err := Resolve(EgressAllow(nil), admin); err != nil || len(p.Network.EgressAllow) > 0 {
				t.Fatalf("loosened to %+v, %v", p, err)
			}
		}
	})
}

func FuzzPayload(f *testing.F) {
	seed, err := compile(f, DenyWrite([]string{"/a"})).MarshalJSON()
	check(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		payload, err := DecodePayload(data)
		if err != nil {
			return
		}
		// No fuzzer finds a digest, so give it one to get further.
		payload.PolicyDigest = digest(payload.PolicyBytes)
		if p, err := VerifyPayload(payload); err == nil && !reflect.DeepEqual(compile(t, SuitePolicy(p)), payload) {
			t.Fatalf("verified a payload that compile would not make")
		}
	})
}
