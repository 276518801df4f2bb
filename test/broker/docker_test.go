package broker

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"agentsuite-provider/test/harness"
)

// mockDocker has a container of every name, whose id is "id-NAME". Like the
// real engine it also takes the start of an id: "abc" finds db.
type mockDocker struct {
	mu       sync.Mutex
	restarts map[string]int
	// onRestart, if set, runs after a restart and before its answer.
	onRestart func()
}

func newMockDocker(t testing.TB, socket string) *mockDocker {
	d := &mockDocker{restarts: map[string]int{}}
	mux := http.NewServeMux()
	mux.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.41") })
	mux.HandleFunc("GET /v1.41/containers/json", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `[{"Names":["/web"]},{"Names":["/web/link","/hidden"]},{"Names":["/db"]}]`)
	})
	mux.HandleFunc("GET /v1.41/containers/{name}/json", func(w http.ResponseWriter, r *http.Request) {
		name := strings.Replace(r.PathValue("name"), "abc", "db", 1)
		_, _ = fmt.Fprintf(w, `{"Id":"id-%s","Name":"/%[1]s","State":{"Status":"running"},"Config":{"Env":["KEY=secret"]}}`, name)
	})
	mux.HandleFunc("GET /v1.41/containers/{id}/logs", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "\x01\x00\x00\x00\x00\x00\x00\x04out\n\x02\x00\x00\x00\x00\x00\x00\x04err\n")
	})
	mux.HandleFunc("POST /v1.41/containers/{id}/restart", func(w http.ResponseWriter, r *http.Request) {
		d.mu.Lock()
		defer d.mu.Unlock()
		name := strings.TrimPrefix(r.PathValue("id"), "id-")
		if d.restarts[name]++; d.onRestart != nil {
			d.onRestart()
		}
		if name == "web-broken" {
			http.Error(w, "cannot restart", http.StatusInternalServerError)
		}
	})
	listener, err := net.Listen("unix", socket)
	harness.Check(t, err)
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return d
}

func (d *mockDocker) count(name string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.restarts[name]
}

func (d *mockDocker) setOnRestart(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.onRestart = f
}

func TestContainers(t *testing.T) {
	b := startBroker(t)
	for range 2 {
		expect(t, b.cli(alice, "container", "restart", "web", "--id", "one"), 0, `"running"`)
	}
	expect(t, b.cli(alice, "container", "restart", "web2", "--id", "one"), 1, "idempotency_conflict")
	expect(t, b.cli(alice, "container", "restart", "db"), 3, `docker.manage does not match "db"`)
	expect(t, b.cli(alice, "container", "restart", "abc"), 1, "no container named abc")
	expect(t, b.cli(alice, "container", "stop", "web"), 3, "docker.actions does not list stop")
	expect(t, b.cli(alice, "container", "logs", "db"), 0, "out\nerr\n")
	seen := expect(t, b.cli(alice, "container", "list"), 0, `"db"`) + expect(t, b.cli(alice, "container", "inspect", "db"), 0, "id-db")
	if strings.Contains(seen, "hidden") || strings.Contains(seen, "link") || strings.Contains(seen, "secret") {
		t.Errorf("the agent saw %s", seen)
	}

	broken := []string{"container", "restart", "web-broken", "--id", "two"}
	expect(t, b.cli(alice, broken...), 1, "cannot restart")
	expect(t, b.cli(alice, broken...), 1, "reconcile_required")
	expect(t, b.cli(root, "operator", "unknown"), 0, "web-broken")
	if got := fmt.Sprint(b.docker.count("web"), b.docker.count("web2"), b.docker.count("db"), b.docker.count("web-broken")); got != "1 0 0 1" {
		t.Errorf("restarts: %s", got)
	}
	expect(t, b.cli(root, "operator", "settle", fmt.Sprint(alice), "one"), 1, "not_found")
	expect(t, b.cli(root, "operator", "settle", fmt.Sprint(alice), "two"), 0, "")
	expect(t, b.cli(root, "operator", "unknown"), 0, "[]")
}
