package broker

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/test/harness"
)

func (b *broker) dial(uid int) (conn net.Conn) {
	var err error
	as(uid, func() { conn, err = net.Dial("unix", b.socket(uid)) })
	harness.Check(b.t, err)
	harness.Check(b.t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	b.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// exchange sends bytes without closing, and returns "STATUS BODY".
func exchange(conn net.Conn, request string) string {
	go func() { _, _ = io.WriteString(conn, request) }()
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	body, _ := io.ReadAll(answer.Body)
	return fmt.Sprintf("%d %s", answer.StatusCode, body)
}

func (b *broker) peakMiB() (peak int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.process.Cmd.Process.Pid))
	harness.Check(b.t, err)
	_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
	_, err = fmt.Sscan(string(rest), &peak)
	harness.Check(b.t, err)
	return peak >> 10
}

func TestBadRequestsFromAHundredClients(t *testing.T) {
	b := startBroker(t)
	post := func(op string, length int, body string) string {
		return fmt.Sprintf("POST /v1/%s HTTP/1.1\r\nHost: b\r\nIdempotency-Key: k\r\nContent-Length: %d\r\n\r\n%s", op, length, body)
	}
	whole := func(op, body string) string { return post(op, len(body), body) }
	filler := strings.Repeat("A", api.MaxUpload-100)
	// A large request that waits too long for its turn is told that instead.
	const busy = `503 {"code":"busy"`
	kinds := []struct {
		request, want string
		large         bool
	}{
		{post("file.write", 1<<40, filler), `413 {"code":"too_large"`, false},
		{post("file.stat", len(filler), filler), `413 {"code":"too_large"`, false},
		{fmt.Sprintf("POST /v1/file.write HTTP/1.1\r\nHost: b\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s%s", 1<<30, filler, filler[:999]), `413 {"code":"too_large"`, true},
		{"POST /v1/file.stat HTTP/1.1\r\nX: " + filler, "431 431 Request Header Fields Too Large", false},
		{whole("file.write", `{"`+filler+`":1}`), `400 {"code":"invalid_request"`, true},
		{whole("file.stat", `{"path":`+strings.Repeat("[", 60_000)), `400 {"code":"invalid_request"`, false},
		{whole("file.stat", `{"path":"/a","Path":"/b"}`), `400 {"code":"invalid_request"`, false},
		{whole("file.stat", "{\"path\":\"/\xff\"}"), `400 {"code":"invalid_request"`, false},
		{"\x00\x01 nonsense\r\n\r\n", "400 400 Bad Request", false},
		{"GET /v1/file.stat HTTP/1.1\r\nHost: b\r\n\r\n", `404 {"code":"not_found"`, false},
		{"", `408 {"code":"too_slow"`, false},
		{"POST /v1/file.stat HTTP/1.1\r\nHo", `408 {"code":"too_slow"`, false},
		{post("file.stat", 100, "{"), `408 {"code":"too_slow"`, false},
		{post("file.write", len(filler)+1, filler), `408 {"code":"too_slow"`, true},
	}
	var clients sync.WaitGroup
	for i := range 100 {
		kind, conn := kinds[i%len(kinds)], b.dial(alice)
		clients.Go(func() {
			got := exchange(conn, kind.request)
			if clear := strings.HasPrefix(got, kind.want) || kind.large && strings.HasPrefix(got, busy); !clear || len(got) > 1000 {
				t.Errorf("%.60q: got %.200q, want %s", kind.request, got, kind.want)
			}
		})
	}
	content := bytes.Repeat([]byte{7}, api.MaxContent)
	succeed(b, bob, api.FileWrite, api.Write{Path: b.top + "/app/big", Content: content})
	if got := succeed(b, bob, api.FileRead, api.Path{Path: b.top + "/app/big"}); !bytes.Equal(got.Content, content) {
		t.Error("another agent's file did not come back")
	}
	clients.Wait()
	succeed(b, alice, api.FileStat, api.Path{Path: b.top + "/app/big"})
	t.Logf("peak memory: %d MiB", b.peakMiB())
	if b.peakMiB() > 256 {
		t.Error("memory is not bounded")
	}
}

func TestConnectionsAreBoundedPerUser(t *testing.T) {
	b := startBroker(t)
	for range 128 {
		b.dial(bob)
	}
	if got := exchange(b.dial(bob), ""); !strings.HasPrefix(got, `503 {"code":"busy"`) {
		t.Errorf("got %s", got)
	}
	succeed(b, alice, api.GrantList, api.None{})
}

func TestAHundredRepeatsActOnce(t *testing.T) {
	b := startBroker(t)
	var clients sync.WaitGroup
	for range 100 {
		clients.Go(func() {
			if _, err := call(b, alice, "one", api.ContainerRestart, api.Named{Name: "web"}); err != nil && code(err) != api.InProgress {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	if n := b.docker.count("web"); n != 1 {
		t.Errorf("%d restarts", n)
	}
}

// BenchmarkRequest times whole requests, each on a new connection.
func BenchmarkRequest(b *testing.B) {
	s := startBroker(b)
	file := api.Write{Path: s.top + "/app/f", Content: make([]byte, 4096)}
	run := func(name string, want api.Code, request func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := request(); code(err) != want {
					b.Fatal(err)
				}
			}
		})
	}
	write := func(id string) error { _, err := call(s, alice, id, api.FileWrite, file); return err }
	read := func(name string) error { _, err := call(s, alice, "", api.FileRead, api.Path{Path: name}); return err }
	harness.Check(b, write("first"))
	run("list-grants", "", func() error { _, err := call(s, alice, "", api.GrantList, api.None{}); return err })
	run("read-4KiB", "", func() error { return read(file.Path) })
	run("denied", api.Denied, func() error { return read(s.top + "/more/f") })
	run("write-4KiB", "", func() error { return write(rand.Text()) })
	run("repeat", "", func() error { return write("first") })
}
