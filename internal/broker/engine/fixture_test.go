package engine

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/containers"
	"agentsuite-provider/internal/broker/job"
	"agentsuite-provider/internal/broker/store"
)

const (
	operator = 0
	alice    = 60001
	bob      = 60002
)

const basePolicy = `version: 1
mode: scoped
filesystem: {read: [TOP/app], write: [TOP/app]}
shell: {enabled: true, cwd_roots: [TOP/app]}
network: {mode: unrestricted}
`

// fixture is an engine with a clock that the test moves, and jobs that run
// until they are ended.
type fixture struct {
	*Engine
	t      testing.TB
	top    string
	offset atomic.Int64
	starts atomic.Int64
	// gate, if set, holds each job's start until it closes.
	gate chan struct{}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFixture(t testing.TB) *fixture {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	f := &fixture{t: t, top: top}
	must(t, os.Mkdir(top+"/app", 0o755))
	must(t, os.Mkdir(top+"/more", 0o755))
	f.edit(basePolicy)
	state, err := store.Open(top+"/state.db", store.DefaultLimits())
	must(t, err)
	docker, err := containers.New(top + "/docker.sock")
	must(t, err)
	f.Engine, err = New(Config{
		PolicyFile: top + "/policy.yaml", Agents: []uint32{alice, bob}, Ceiling: top, MaxTTL: time.Hour,
		Store: state, Docker: docker, StartJob: f.start,
		Now: func() time.Time { return time.Now().Add(time.Duration(f.offset.Load())) },
	})
	must(t, err)
	t.Cleanup(func() {
		f.Stop()
		must(t, state.Close())
	})
	return f
}

func (f *fixture) start(ctx context.Context, _ string, terms authority.Terms, output io.Writer) (func() job.End, error) {
	if f.starts.Add(1); f.gate != nil {
		<-f.gate
	}
	_, err := io.WriteString(output, terms.Command)
	return func() job.End {
		<-ctx.Done()
		return job.End{Detail: context.Cause(ctx).Error()}
	}, err
}

func (f *fixture) edit(text string) {
	must(f.t, os.WriteFile(f.top+"/policy.yaml", []byte(strings.ReplaceAll(text, "TOP", f.top)), 0o644))
}

func (f *fixture) pass(d time.Duration) { f.offset.Add(int64(d)) }

// restart starts another engine on the same store.
func (f *fixture) restart(change func(*Config)) {
	f.Stop()
	config := f.config
	if change != nil {
		change(&config)
	}
	var err error
	f.Engine, err = New(config)
	must(f.t, err)
}

func callAs[Request api.Subject, Result any](f *fixture, uid uint32, id string, op api.Op[Request, Result], r Request) (result Result, err error) {
	handlers := f.AgentHandlers()
	if uid == operator {
		handlers = f.OperatorHandlers()
	}
	body, err := json.Marshal(r)
	for _, h := range handlers {
		if h.Name == op.Name && err == nil {
			if body, err = h.Serve(context.Background(), Call{uid, id, body}); err == nil {
				err = json.Unmarshal(body, &result)
			}
			return result, err
		}
	}
	return result, api.Errorf(api.NotFound, "no operation %s: %v", op.Name, err)
}

func succeed[Request api.Subject, Result any](f *fixture, uid uint32, op api.Op[Request, Result], r Request) Result {
	f.t.Helper()
	result, err := callAs(f, uid, rand.Text(), op, r)
	must(f.t, err)
	return result
}

func fail[Request api.Subject, Result any](f *fixture, want api.Code, uid uint32, op api.Op[Request, Result], r Request) {
	f.t.Helper()
	_, err := callAs(f, uid, rand.Text(), op, r)
	wantCode(f.t, err, want)
}

func wantCode(t testing.TB, err error, want api.Code) {
	t.Helper()
	if err == nil || api.ErrorOf(err).Code != want {
		t.Fatalf("got %v, want %s", err, want)
	}
}

func (f *fixture) more(ttl uint32) api.Ask {
	return api.Ask{Root: f.top + "/more", Access: api.AccessWork, TTLSeconds: ttl}
}

func (f *fixture) write(dir string) api.Write { return api.Write{Path: f.top + "/" + dir + "/f"} }

func (f *fixture) grant(uid uint32, ask api.Ask) api.ID {
	f.t.Helper()
	id := api.ID{ID: succeed(f, uid, api.GrantRequest, ask).ID}
	succeed(f, operator, api.GrantApprove, id)
	return id
}

func (f *fixture) run(uid uint32) api.Job {
	f.t.Helper()
	return succeed(f, uid, api.JobStart, api.Command{Command: "work", Dir: f.top + "/app"})
}

// wantEnd waits for a job to end for a reason.
func (f *fixture) wantEnd(uid uint32, j api.Job, why string) {
	f.t.Helper()
	if j = succeed(f, uid, api.JobStatus, api.Wait{ID: j.ID, Seconds: 60}); j.State != api.Ended || !strings.Contains(j.Detail, why) {
		f.t.Fatalf("got %+v, want an end with %q", j, why)
	}
}
