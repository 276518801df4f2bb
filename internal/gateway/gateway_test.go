package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/plan"
)

// fixture is a gateway whose names all resolve to loopback.
type fixture struct {
	*Gateway
	t       testing.TB
	lookups atomic.Int32
	mu      sync.Mutex
	seen    []event.Event
}

func allowing(t testing.TB, limits plan.GatewayLimits) plan.Plan {
	layer, err := plan.AllowDomains("test", []string{"**.allowed.test"})
	must(t, err)
	layer.AllowLocal, layer.Limits = true, limits
	return plan.Plan{Domains: []plan.DomainLayer{layer}}
}

func open(t testing.TB, p plan.Plan) *fixture {
	f := &fixture{t: t}
	var err error
	f.Gateway, err = Listen(p, func(e event.Event) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.seen = append(f.seen, e)
	})
	must(t, err)
	t.Cleanup(f.Close)
	f.lookup = func(ctx context.Context, query string) ([]netip.Addr, error) {
		f.lookups.Add(1)
		loopback := netip.MustParseAddr("127.0.0.1")
		switch query {
		case "slow.allowed.test.":
			<-ctx.Done()
			return nil, ctx.Err()
		case "two.allowed.test.":
			return []netip.Addr{loopback, loopback}, nil
		}
		return []netip.Addr{loopback}, nil
	}
	return f
}

func start(t testing.TB, p plan.Plan) *fixture {
	f := open(t, p)
	f.Serve(func(netip.AddrPort) (Client, bool) { return Client{}, true })
	return f
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) wantRules(want ...string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	var got []string
	for _, e := range f.seen {
		got = append(got, e.Rule)
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("denials %q, want %q", got, want)
	}
}

func (f *fixture) send(text string) *net.TCPConn {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(f.Addr()))
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	must(f.t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = io.WriteString(conn, text)
	must(f.t, err)
	return conn
}

// ask returns all that the gateway sends before it closes.
func (f *fixture) ask(text string) string {
	f.t.Helper()
	answer, err := io.ReadAll(f.send(text))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		f.t.Fatalf("still open after %q", answer)
	}
	return string(answer)
}

func (f *fixture) client(scheme string, base *http.Client) *http.Client {
	transport := base.Transport.(*http.Transport).Clone()
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: scheme, Host: f.Addr().String()})
	transport.ExpectContinueTimeout = time.Minute
	if transport.TLSClientConfig != nil {
		transport.TLSClientConfig.ServerName = "example.com"
	}
	return &http.Client{Transport: transport, Timeout: 20 * time.Second}
}

func tcpServer(t testing.TB, serve func(*net.TCPConn)) string {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				serve(conn.(*net.TCPConn))
				_ = conn.Close()
			}()
		}
	}()
	return portOf(listener)
}

func portOf(l net.Listener) string { return strconv.Itoa(int(addrPort(l.Addr()).Port())) }
func echo(conn *net.TCPConn)       { _, _ = io.Copy(conn, conn) }
func swallow(conn *net.TCPConn)    { _, _ = io.Copy(io.Discard, conn) }
func connectTo(port string) string { return "CONNECT allowed.test:" + port + " HTTP/1.1\r\n\r\n" }

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

func TestEachProtocolAllowsAndDenies(t *testing.T) {
	for name, c := range map[string]struct {
		proxy, scheme string
		server        func(http.Handler) *httptest.Server
	}{
		"http":    {"http", "http", httptest.NewServer},
		"connect": {"http", "https", httptest.NewTLSServer},
		"socks":   {"socks5h", "http", httptest.NewServer},
	} {
		t.Run(name, func(t *testing.T) {
			var hits atomic.Int32
			server := c.server(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				hits.Add(1)
				body, _ := io.ReadAll(r.Body)
				_, _ = w.Write(body)
			}))
			defer server.Close()
			f := start(t, allowing(t, plan.GatewayLimits{}))
			client, port := f.client(c.proxy, server.Client()), portOf(server.Listener)
			text := strings.Repeat(rand.Text(), 100_000)
			// A body of unknown length goes in chunks.
			for _, body := range []io.Reader{strings.NewReader(text), bufio.NewReader(strings.NewReader(text))} {
				req, err := http.NewRequest(http.MethodPost, c.scheme+"://allowed.test:"+port, body)
				must(t, err)
				req.Header.Set("Expect", "100-continue")
				response, err := client.Do(req)
				must(t, err)
				if got, err := io.ReadAll(response.Body); err != nil || string(got) != text {
					t.Fatalf("%d of %d bytes came back: %v", len(got), len(text), err)
				}
			}
			before := f.lookups.Load()
			if response, err := client.Get(c.scheme + "://denied.test:" + port); err == nil && response.StatusCode != http.StatusForbidden {
				t.Errorf("denied name: %s", response.Status)
			}
			if hits.Load() != 2 || f.lookups.Load() != before {
				t.Errorf("%d requests arrived; %d look-ups for the denied name", hits.Load(), f.lookups.Load()-before)
			}
			f.wantRules("not an allowed domain")
		})
	}
}

func TestOriginGetsOneRequestForTheJudgedHost(t *testing.T) {
	received := make(chan string, 1)
	port := tcpServer(t, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\nbody")
		_ = conn.CloseWrite()
		all, _ := io.ReadAll(conn)
		received <- string(all)
	})
	f := start(t, allowing(t, plan.GatewayLimits{}))
	answer := f.ask("PUT http://allowed.test:" + port + "/a%2f/../%zz?é HTTP/1.1\r\nHost: denied.test\r\nProxy-Authorization: x\r\n" +
		"Content-Length: 2\r\n\r\nhiGET http://denied.test/ HTTP/1.1\r\n\r\n")
	if want := "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nbody"; answer != want {
		t.Errorf("client got %q", answer)
	}
	if got, want := <-received, "PUT /a%2f/../%zz?é HTTP/1.1\r\nConnection: close\r\nContent-Length: 2\r\nHost: allowed.test:"+port+"\r\n\r\nhi"; got != want {
		t.Errorf("origin got %q", got)
	}
}

func TestUpgrade(t *testing.T) {
	const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\r\n"
	port := tcpServer(t, func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		if h, _ := readHead(in); h.fields.Get("Connection") == "Upgrade" {
			_, _ = io.WriteString(conn, switching)
			_, _ = io.CopyN(conn, in, 4)
		}
	})
	f := start(t, allowing(t, plan.GatewayLimits{}))
	if got := f.ask("GET http://allowed.test:" + port + " HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nping"); got != switching+"ping" {
		t.Errorf("%q", got)
	}
}

func TestBadRequests(t *testing.T) {
	f := start(t, allowing(t, plan.GatewayLimits{HeaderBytes: 8192}))
	for request, want := range map[string]string{
		"GET / HTTP/1.1\r\n\r\n":                      "HTTP/1.1 400",
		"GET https://allowed.test/ HTTP/1.1\r\n\r\n":  "HTTP/1.1 400",
		"GET http://allowed.test/\r HTTP/1.1\r\n\r\n": "HTTP/1.1 400",
		"CONNECT allowed.test HTTP/1.1\r\n\r\n":       "HTTP/1.1 400",
		"PUT http://allowed.test/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n": "HTTP/1.1 400",
		"GET http://allowed.test/ HTTP/1.1\r\nA: " + strings.Repeat("a", 9000) + "\r\n\r\n":            "HTTP/1.1 431",
		"GET http://allowed.test@denied.test/ HTTP/1.1\r\n\r\n":                                        "HTTP/1.1 403",
		"\x05\x01\x02": "\x05\xff",
		"\x05\x01\x00\x05\x03\x00\x01\x7f\x00\x00\x01\x00\x01": "\x05\x00\x05\x07",
		"\x05\x01\x00\x05\x01\x00\x09":                         "\x05\x00\x05\x08",
	} {
		if got := f.ask(request); !strings.HasPrefix(got, want) {
			t.Errorf("%.60q: %q", request, got)
		}
	}
	if n := f.lookups.Load(); n != 0 {
		t.Errorf("%d look-ups", n)
	}
}

func TestPrivateAddressIsNotDialled(t *testing.T) {
	port := tcpServer(t, func(*net.TCPConn) { t.Error("the server was reached") })
	p := allowing(t, plan.GatewayLimits{})
	p.Domains[0].AllowLocal = false
	f := start(t, p)
	if got := f.ask(connectTo(port)); !strings.HasPrefix(got, "HTTP/1.1 403") {
		t.Errorf("%q", got)
	}
	f.wantRules("non-public address 127.0.0.1")
}

func TestStrangersAreClosedUnread(t *testing.T) {
	f := open(t, allowing(t, plan.GatewayLimits{}))
	request := connectTo(tcpServer(t, func(*net.TCPConn) {}))
	stranger, own := f.send(request), f.send(request)
	f.Serve(func(peer netip.AddrPort) (Client, bool) { return Client{}, peer == addrPort(own.LocalAddr()) })
	for conn, want := range map[*net.TCPConn]string{stranger: "", own: established} {
		if got, _ := io.ReadAll(conn); string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTimeLimits(t *testing.T) {
	const soon = 50 * time.Millisecond
	silent := tcpServer(t, swallow)
	for name, c := range map[string]struct {
		limits        plan.GatewayLimits
		request, want string
	}{
		"handshake": {plan.GatewayLimits{Handshake: soon}, "CONNECT all", "HTTP/1.1 400"},
		"dns":       {plan.GatewayLimits{DNS: soon}, "CONNECT slow.allowed.test:" + silent + " HTTP/1.1\r\n\r\n", "HTTP/1.1 504"},
		"connect":   {plan.GatewayLimits{Connect: time.Nanosecond}, connectTo(silent), "HTTP/1.1 504"},
		"response":  {plan.GatewayLimits{ResponseHeader: soon}, "GET http://allowed.test:" + silent + " HTTP/1.1\r\n\r\n", "HTTP/1.1 504"},
		"chunked":   {plan.GatewayLimits{ResponseHeader: soon}, "PUT http://allowed.test:" + silent + " HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "HTTP/1.1 504"},
		"idle":      {plan.GatewayLimits{RelayIdle: soon}, connectTo(silent), established},
	} {
		t.Run(name, func(t *testing.T) {
			if got := start(t, allowing(t, c.limits)).ask(c.request); !strings.HasPrefix(got, c.want) {
				t.Errorf("%q", got)
			}
		})
	}
}

func TestAddressLimit(t *testing.T) {
	f := start(t, allowing(t, plan.GatewayLimits{Addresses: 1}))
	f.ask("CONNECT two.allowed.test:" + tcpServer(t, func(*net.TCPConn) {}) + " HTTP/1.1\r\n\r\n")
	f.wantRules("more than 1 resolved addresses")
}

func TestByteLimitSumsBothDirections(t *testing.T) {
	port := tcpServer(t, func(conn *net.TCPConn) {
		_, _ = io.CopyN(io.Discard, conn, 400)
		_, _ = conn.Write(make([]byte, 5000))
	})
	f := start(t, allowing(t, plan.GatewayLimits{RelayBytes: 1000}))
	if got := len(f.ask(connectTo(port)+strings.Repeat("x", 400))) - len(established); got != 600 {
		t.Errorf("%d bytes came down", got)
	}
	f.wantRules("more than 1000 bytes on one connection")
}

func TestCutStreamDoesNotLookWhole(t *testing.T) {
	const response = "HTTP/1.0 200 OK\r\n\r\nthe first half"
	for name, c := range map[string]struct {
		limits plan.GatewayLimits
		then   func(*net.TCPConn)
	}{
		"bytes": {plan.GatewayLimits{RelayBytes: 5}, swallow},
		"idle":  {plan.GatewayLimits{RelayIdle: 50 * time.Millisecond}, swallow},
		"reset": {plan.GatewayLimits{}, func(conn *net.TCPConn) { _ = conn.SetLinger(0) }},
	} {
		port := tcpServer(t, func(conn *net.TCPConn) {
			_, _ = readHead(bufio.NewReader(conn))
			_, _ = io.WriteString(conn, response)
			c.then(conn)
		})
		request := "GET http://allowed.test:" + port + " HTTP/1.1\r\n\r\n"
		if c.limits.RelayBytes == 0 {
			if got, err := io.ReadAll(start(t, allowing(t, c.limits)).send(connectTo(port) + request)); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("%s, in a tunnel: %q, %v", name, got, err)
			}
		}
		if got, err := io.ReadAll(start(t, allowing(t, c.limits)).send(request)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestAbandonedRequestFreesItsConnection(t *testing.T) {
	f := start(t, allowing(t, plan.GatewayLimits{Connections: 1}))
	must(t, f.send("GET http://allowed.test:"+tcpServer(t, swallow)+" HTTP/1.1\r\n\r\n").Close())
	if got := f.ask(connectTo(tcpServer(t, func(*net.TCPConn) {}))); got != established {
		t.Errorf("%q", got)
	}
}

func TestConnectionLimitQueues(t *testing.T) {
	f := start(t, allowing(t, plan.GatewayLimits{Connections: 1}))
	request := connectTo(tcpServer(t, echo))
	first, second := f.send(request), f.send(request)
	answer := make([]byte, len(established))
	_, err := io.ReadFull(first, answer)
	must(t, err)
	must(t, second.SetDeadline(time.Now().Add(100*time.Millisecond)))
	if _, err := second.Read(answer); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("served past the limit: %v", err)
	}
	must(t, first.Close())
	must(t, second.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = io.ReadFull(second, answer)
	must(t, err)

	f.Close()
	if _, err := second.Read(answer); err != io.EOF {
		t.Errorf("after Close: %v", err)
	}
}

func TestConnect(t *testing.T) {
	f, port := start(t, allowing(t, plan.GatewayLimits{})), tcpServer(t, echo)
	text := strings.Repeat(rand.Text(), 100_000)
	for address, host := range map[string]string{f.Addr().String(): "allowed.test", "": "127.0.0.1"} {
		var out bytes.Buffer
		if err := Connect(address, host, port, strings.NewReader(text), &out); err != nil || out.String() != text {
			t.Errorf("through %q: %d of %d bytes, %v", address, out.Len(), len(text), err)
		}
	}
	err := Connect(f.Addr().String(), "denied.test", port, strings.NewReader(""), io.Discard)
	if want := `"denied.test:` + port + `" is denied by test: not an allowed domain`; fmt.Sprint(err) != want {
		t.Errorf("%v", err)
	}
}

func TestEnviron(t *testing.T) {
	p := allowing(t, plan.GatewayLimits{})
	for _, own := range []bool{false, true} {
		p.Exceptions.OwnListeners = own
		f := open(t, p)
		env := f.Environ([]string{"A=1", "Https_Proxy=stale", "NO_PROXY=stale", "NPM_CONFIG_PROXY=stale"})
		if strings.Contains(fmt.Sprint(env), "stale") || env[0] != "A=1" || !slices.Contains(env, "https_proxy=http://"+f.Addr().String()) ||
			slices.Contains(env, "no_proxy=localhost,127.0.0.1,::1") != own {
			t.Errorf("own listeners %v: %q", own, env)
		}
	}
}
