package engine

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"agentsuite-provider/internal/broker/api"
)

func TestReplay(t *testing.T) {
	f := newFixture(t)
	write := f.write("app")
	_, err := callAs(f, alice, "", api.FileWrite, write)
	wantCode(t, err, api.InvocationRequired)
	_, err = callAs(f, alice, strings.Repeat("x", maxInvocation+1), api.FileWrite, write)
	wantCode(t, err, api.Invalid)

	first, err := callAs(f, alice, "one", api.FileWrite, write)
	must(t, err)
	must(t, os.Remove(write.Path))
	f.restart(nil)
	again, err := callAs(f, alice, "one", api.FileWrite, write)
	if _, statErr := os.Stat(write.Path); err != nil || again != first || statErr == nil {
		t.Fatalf("the repeat gave %v, %v, and the file %v", again, err, statErr)
	}

	write.Content = []byte("other")
	_, err = callAs(f, alice, "one", api.FileWrite, write)
	wantCode(t, err, api.Conflict)
	_, err = callAs(f, alice, "one", api.FileMkdir, api.Path{Path: write.Path})
	wantCode(t, err, api.Conflict)
	_, err = callAs(f, bob, "one", api.FileWrite, write)
	must(t, err)
}

func TestFailedFileOperationFreesItsID(t *testing.T) {
	f := newFixture(t)
	_, err := callAs(f, alice, "one", api.FileWrite, f.write("app/sub"))
	wantCode(t, err, api.NotFound)
	must(t, os.Mkdir(f.top+"/app/sub", 0o755))
	_, err = callAs(f, alice, "one", api.FileWrite, f.write("app/sub"))
	must(t, err)
}

func TestRepeatDuringTheActionAndRevocationDuringAStart(t *testing.T) {
	f := newFixture(t)
	id := f.grant(alice, f.more(600))
	f.gate = make(chan struct{})
	command, started := api.Command{Command: "x", Dir: f.top + "/more"}, make(chan api.Job)
	go func() {
		j, _ := callAs(f, alice, "one", api.JobStart, command)
		started <- j
	}()
	for f.starts.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	_, err := callAs(f, alice, "one", api.JobStart, command)
	wantCode(t, err, api.InProgress)
	fail(f, api.InProgress, operator, api.JournalSettle, api.Settle{UID: alice, Invocation: "one"})
	succeed(f, operator, api.GrantRevoke, id)
	close(f.gate)
	first := <-started
	f.wantEnd(alice, first, "revoked")
	if again, err := callAs(f, alice, "one", api.JobStart, command); err != nil || again.ID != first.ID || f.starts.Load() != 1 {
		t.Errorf("the repeat gave %v, %v, after %d starts", again, err, f.starts.Load())
	}
}

// Under a policy that grants nothing, no bytes get more than a clear refusal
// or a view of the agent's own empty state.
func FuzzRequest(z *testing.F) {
	f := newFixture(z)
	f.edit("version: 1\nmode: controlled\nprivilege: {admin: deny}\n")
	succeed(f, operator, api.PolicyReload, api.None{})
	handlers := f.AgentHandlers()
	for i := range handlers {
		for _, body := range []string{"", "null", "[", `{"path":"/a"}`, `{"name":"a.service"}`, `{"id":""}`, `{"root":"/a","access":"work"}`, `{"path":"/a","path":"/b"}`} {
			z.Add(uint8(i), []byte(body))
		}
	}
	z.Fuzz(func(t *testing.T, which uint8, body []byte) {
		h := handlers[int(which)%len(handlers)]
		_, err := h.Serve(context.Background(), Call{alice, "id", body})
		if err == nil && (h.Name == api.GrantList.Name || h.Name == api.PolicyShow.Name) {
			return
		}
		if err == nil || !slices.Contains([]api.Code{api.Invalid, api.Denied, api.NotFound}, api.ErrorOf(err).Code) {
			t.Fatalf("%s %q: %v", h.Name, body, err)
		}
	})
}
