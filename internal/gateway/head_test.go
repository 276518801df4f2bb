package gateway

import (
	"bufio"
	"bytes"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// checkForwardedHead holds for any input: the head that the origin gets names
// the host that was judged, and ends where the gateway thinks it does.
func checkForwardedHead(t rapid.TB, text string) {
	h, err := readHead(bufio.NewReader(strings.NewReader(text)))
	if err != nil {
		return
	}
	req, err := parseRequest(h)
	if err != nil || req.tunnel {
		return
	}
	var sent bytes.Buffer
	_ = req.head.write(&sent)
	in := bufio.NewReader(&sent)
	again, err := readHead(in)
	hosts := again.fields.Values("Host")
	if err != nil || in.Buffered() > 0 || len(hosts) != 1 || (&url.URL{Host: hosts[0]}).Hostname() != req.host {
		t.Fatalf("%q was judged as %q and forwarded as %+v (%v)", text, req.host, again, err)
	}
	for name := range again.fields {
		if strings.Contains(name, " ") {
			t.Fatalf("%q was forwarded with the field %q", text, name)
		}
	}
}

func TestForwardedHead(t *testing.T) {
	piece := rapid.SampledFrom([]string{"a.test", "b.test", "@", ":", ":80", "/", "?", "#", "[::1]", "%0a", "\\", "\t"})
	field := rapid.SampledFrom([]string{"Host: c.test\r\n", "host : c.test\r\n", " folded\r\n", "A: b\rc\r\n", "Content-Length: 1\n", "Upgrade: x\r\n"})
	rapid.Check(t, func(t *rapid.T) {
		target, fields := rapid.SliceOfN(piece, 1, 4).Draw(t, "target"), rapid.SliceOfN(field, 0, 3).Draw(t, "fields")
		checkForwardedHead(t, "GET http://"+strings.Join(target, "")+" HTTP/1.1\r\n"+strings.Join(fields, "")+"\r\n")
	})
}

func FuzzForwardedHead(f *testing.F) {
	f.Add("POST http://u@a.test:81/x?y HTTP/1.1\r\nHost: b.test\r\nContent-Length: 1\r\n\r\nz")
	f.Fuzz(func(t *testing.T, text string) { checkForwardedHead(t, text) })
}
