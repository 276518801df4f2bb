package policy

import (
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func v1(paths string) string {
	return `{"version":"agentsuite.policy/v1","denyWritePaths":[` + paths + `],"requiredCapabilities":["filesystem/deny-write/v1"]}`
}

func v2(address, protocol, port string) string {
	return fmt.Sprintf(`{"version":"agentsuite.policy/v2","network":{"egressAllow":[{"address":%q,"protocol":%q,"port":%s}]},"requiredCapabilities":["network/egress-allow/v1"]}`, address, protocol, port)
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if _, ok := errors.AsType[*Error](err); !ok {
		t.Fatalf("got %v, want an *Error with %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
	if len(err.Error()) > 2000 {
		t.Errorf("the message has %d bytes", len(err.Error()))
	}
}

func TestRefusalsNamePlaceCauseAndFix(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for name, c := range map[string][]string{
		"empty":            {" \n", "empty"},
		"byte order mark":  {"\ufeff" + v1(`"/a"`), "byte order mark", "without one"},
		"UTF-16":           {"\xff\xfe{\x00", "UTF-16"},
		"null document":    {"null", "found null", "an object"},
		"two documents":    {v1(`"/a"`) + "\n" + v1(`"/b"`), "line 2, column 1", "trailing"},
		"syntax":           {"{\n  \"version\" 1}", "line 2, column 13", "invalid JSON"},
		"cut short":        {v1(`"/a"`)[:60], "ends too early"},
		"duplicate":        {`{"network":{"egressAllow":[],"egressAllow":[]}}`, "network.egressAllow", "duplicate"},
		"misspelled":       {`{"denyWritePath":[]}`, "denyWritePath (line 1)", "unknown field", "denyWritePaths"},
		"case":             {`{"Version":""}`, `write "version"`},
		"later version":    {`{"gpu":{},"version":"agentsuite.policy/v3"}`, "unsupported version", "v3"},
		"payload":          {`{"policyBytes":""}`, "--payload"},
		"trailing slash":   {v1(`"/a","/b/"`), "denyWritePaths[1]", "trailing slash", `write "/b"`},
		"dot dot":          {v1(`"/a/../b"`), `write "/b"`},
		"tilde":            {v1(`"~/.ssh"`), "not an absolute path"},
		"NUL":              {v1(`"/a\u0000"`), "NUL"},
		"low surrogate":    {v1(`"/\udfff"`), "denyWritePaths[0]", "surrogate"},
		"raw surrogate":    {v1("\"/\xed\xa0\x80\""), "UTF-8"},
		"no paths":         {v1(""), "empty"},
		"long value":       {v1(`"` + long + `"`), "1048576 bytes"},
		"long key":         {`{"` + long + `":1}`, "unknown field"},
		"host name":        {v2("example.com", "TCP", "1"), "egressAllow[0].address", "host name", "IPv4"},
		"CIDR":             {v2("10.0.0.0/8", "TCP", "1"), "CIDR"},
		"IPv6":             {v2("::1", "TCP", "1"), "IPv6"},
		"short address":    {v2("127.1", "TCP", "1"), "not an IPv4 address"},
		"lower case":       {v2("10.0.0.1", "tcp", "1"), "protocol", `write "TCP"`},
		"UDP":              {v2("10.0.0.1", "UDP", "1"), "not supported"},
		"port 0":           {v2("10.0.0.1", "TCP", "0"), "egressAllow[0].port", "1 to 65535"},
		"port 65536":       {v2("10.0.0.1", "TCP", "65536"), "not a port"},
		"port wraps":       {v2("10.0.0.1", "TCP", "7e4"), "not a port"},
		"port null":        {v2("10.0.0.1", "TCP", "null"), "found null"},
		"huge exponent":    {v2("10.0.0.1", "TCP", "1e"+strings.Repeat("9", 1<<20)), "not a port"},
		"missing port":     {`{"network":{"egressAllow":[{"address":"1.1.1.1","protocol":"TCP"}]}}`, "egressAllow[0]", `"port" is missing`},
		"v2 with no paths": {`{"denyWritePaths":[],` + v2("10.0.0.1", "TCP", "1")[1:], "not a field of agentsuite.policy/v2"},
		"deep":             {`{"network":` + strings.Repeat("[", 1<<20), "100 levels"},
		"many duplicates":  {v1(strings.Repeat(`"/a",`, MaxEntries) + `"/a"`), "more than 4096"},
		"large":            {v1(`"/a"`) + strings.Repeat(" ", MaxPolicyBytes), "4 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := DecodeSuitePolicy([]byte(c[0]))
			wantError(t, err, c[1:]...)
		})
	}
}

func TestInputAtTheLimitsIsAccepted(t *testing.T) {
	for _, input := range []string{
		v1(strings.Repeat(`"/a",`, MaxEntries-1) + `"/a"`),
		v1(`"/` + strings.Repeat("x", MaxPolicyBytes-len(v1(`"/"`))) + `"`),
		v1(`"/*","/a?","/\\","/\u2028\ufffd<&>"`),
		v2("10.0.0.1", "TCP", "0."+strings.Repeat("0", 100000)+"443e+00100003"),
	} {
		p, err := DecodeSuitePolicy([]byte(input))
		check(t, err)
		data, err := compile(t, p).MarshalJSON()
		check(t, err)
		payload, err := DecodePayload(data)
		check(t, err)
		_, err = VerifyPayload(payload)
		check(t, err)
	}
}

func TestAdministrativePolicy(t *testing.T) {
	a, b := NetworkEndpoint{"10.0.0.1", "TCP", 80}, NetworkEndpoint{"10.0.0.1", "TCP", 443}
	files, network := DenyWrite([]string{"/b"}), EgressAllow([]NetworkEndpoint{b, a})
	for _, c := range []struct {
		policy SuitePolicy
		admin  string
		want   SuitePolicy
	}{
		{files, `{}`, files},
		{files, `{"denyWritePaths":[]}`, files},
		{files, `{"denyWritePaths":["/b","/a"]}`, DenyWrite([]string{"/a", "/b"})},
		{network, `{}`, EgressAllow([]NetworkEndpoint{a, b})},
		{network, `{"network":{"egressAllow":[]}}`, EgressAllow(nil)},
		{network, `{"network":{"egressAllow":[{"address":"10.0.0.1","protocol":"TCP","port":443},{"address":"10.0.0.2","protocol":"TCP","port":80}]}}`, EgressAllow([]NetworkEndpoint{b})},
	} {
		admin, err := DecodeAdministrativePolicyForVersion([]byte(c.admin), c.policy.Version)
		check(t, err)
		if got, err := Resolve(c.policy, admin); err != nil || !reflect.DeepEqual(SuitePolicy(got), c.want) {
			t.Errorf("%s: got %+v, %v; want %+v", c.admin, got, err, c.want)
		}
	}
	both := []string{``, `null`, `[]`, `{"x":1}`, `{"network":{}}`, `{"network":null}`, `{"denyWritePaths":null}`, `{"version":"agentsuite.policy/v1"}`}
	for version, refused := range map[string][]string{
		SchemaVersion:   {`{"network":{"egressAllow":[]}}`, `{"denyWritePaths":["a"]}`},
		SchemaVersionV2: {`{"denyWritePaths":[]}`, `{"network":{"egressAllow":null}}`},
		"other":         {`{}`},
	} {
		for _, input := range slices.Concat(both, refused) {
			if _, err := DecodeAdministrativePolicyForVersion([]byte(input), version); err == nil {
				t.Errorf("%s accepted %s", version, input)
			}
		}
	}
	_, err := DecodeAdministrativePolicy([]byte(`{"network":{"egressAllow":[]}}`))
	wantError(t, err, "not a field of agentsuite.policy/v1")
	_, err = Resolve(files, AdministrativePolicy{Network: network.Network})
	wantError(t, err, "not a field")
	wantError(t, AdministrativePolicy{[]string{}, network.Network}.Validate(), "not a field")
}

func numberedPaths(count, length int) []string {
	paths := make([]string, count)
	for i := range paths {
		paths[i] = fmt.Sprintf("/%s%04d", strings.Repeat("x", length-4), i*7919%count)
	}
	return paths
}

func TestComposedLimitsApplyAfterDuplicatesCollapse(t *testing.T) {
	paths := numberedPaths(MaxEntries, 4)
	_, err := Resolve(DenyWrite(paths), AdministrativePolicy{DenyWritePaths: paths})
	check(t, err)
	_, err = Resolve(DenyWrite(paths), AdministrativePolicy{DenyWritePaths: []string{"/more"}})
	wantError(t, err, "4096", "together")

	large, err := Resolve(DenyWrite(numberedPaths(1, 3<<20)), AdministrativePolicy{DenyWritePaths: numberedPaths(1, 2<<20)})
	check(t, err)
	_, err = large.Payload()
	wantError(t, err, "4 MiB")
}

func TestVerifyPayloadRefuses(t *testing.T) {
	good := compile(t, DenyWrite([]string{"/a", "/b"}))
	rewrite := func(old, replacement string) func(*ProviderPayload) {
		return func(p *ProviderPayload) {
			p.PolicyBytes = []byte(strings.Replace(string(p.PolicyBytes), old, replacement, 1))
			p.PolicyDigest = digest(p.PolicyBytes)
		}
	}
	for _, c := range []struct {
		want   string
		change func(*ProviderPayload)
	}{
		{"digest mismatch", func(p *ProviderPayload) { p.PolicyBytes = compile(t, DenyWrite([]string{"/a"})).PolicyBytes }},
		{"digest mismatch", func(p *ProviderPayload) { p.PolicyDigest = strings.ToUpper(p.PolicyDigest) }},
		{"version", func(p *ProviderPayload) { p.Version = SchemaVersionV2 }},
		{"requiredCapabilities", func(p *ProviderPayload) { p.RequiredCapabilities = nil }},
		{"not canonical", rewrite(`"/a","/b"`, `"/b","/a"`)},
		{"not canonical", rewrite(`"/a"`, `"/a","/a"`)},
		{"not canonical", rewrite(`"/a"`, `"\/a"`)},
		{"not canonical", rewrite(`}`, "}\n")},
		{"policyBytes: denyWritePaths[0]", rewrite(`"/a"`, `"a"`)},
	} {
		p := good
		c.change(&p)
		_, err := VerifyPayload(p)
		wantError(t, err, c.want)
	}
}

func TestDecodePayloadRefuses(t *testing.T) {
	good := compile(t, DenyWrite([]string{"/a"}))
	data, err := good.MarshalJSON()
	check(t, err)
	encoded := base64.StdEncoding.EncodeToString(good.PolicyBytes)
	for _, c := range [][3]string{
		{encoded, encoded[:8] + `\n` + encoded[8:], "base64"},
		{encoded, "YQ", "base64"},
		{encoded, "YR==", "base64"},
		{`"` + encoded + `"`, "null", "found null"},
		{`"policyBytes":"` + encoded + `",`, "", "policyBytes: this required field is missing"},
		{`"policyBytes"`, `"denyWritePaths"`, "--policy"},
	} {
		_, err := DecodePayload([]byte(strings.Replace(string(data), c[0], c[1], 1)))
		wantError(t, err, c[2])
	}
}

func BenchmarkVerify(b *testing.B) {
	for _, c := range [][2]int{{1, 30}, {32, 30}, {256, 30}, {4096, 30}, {4096, 100}, {4096, 1000}} {
		data, err := compile(b, DenyWrite(numberedPaths(c[0], c[1]))).MarshalJSON()
		check(b, err)
		b.Run(fmt.Sprintf("paths=%d/length=%d", c[0], c[1]), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				payload, err := DecodePayload(data)
				if err == nil {
					_, err = VerifyPayload(payload)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
