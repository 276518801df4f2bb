package suite

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agentsuite-provider/internal/callerfile"
)

const (
	policyFile = "policies/writer.json"
	agentFile  = "agents/writer.json"
	rootFile   = "agentsuite.json"
)

// edit changes one file before the descriptors above it are computed.
type edit struct{ file, old, replacement string }

func build(t *testing.T, e edit) string {
	dir := t.TempDir()
	store := func(name, mediaType, content string) string {
		if name == e.file {
			if !strings.Contains(content, e.old) {
				t.Fatalf("%s has no %q", name, e.old)
			}
			content = strings.Replace(content, e.old, e.replacement, 1)
		}
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
		return fmt.Sprintf(`"descriptor":{"digest":"sha256:%x","mediaType":%q,"size":%d}`, sha256.Sum256([]byte(content)), mediaType, len(content))
	}
	d := store(policyFile, "application/vnd.agentsuite.policy.v1+json",
		`{"denyWritePaths":["/b","/a","/b"],"requiredCapabilities":["filesystem/deny-write/v1"],"version":"agentsuite.policy/v1"}`)
	d = store(agentFile, agentMediaType,
		`{"id":"writer","mediaType":"`+agentMediaType+`","model":{"model":"m","protocol":"p"},"policy":{`+d+`,"path":"`+policyFile+`"},"schemaVersion":"1.0.0-draft"}`)
	store(rootFile, "", `{"schemaVersion": "1.0.0-draft", "mediaType": "`+suiteMediaType+`", "name": "s",
		"extensions": [{"name": "x", "critical": false}], "agents": [{"id": "writer", "path": "`+agentFile+`", `+d+`}]}`)
	return dir
}

func wantRefusal(t *testing.T, dir, file, cause string) {
	t.Helper()
	name, _, err := Policy(new(callerfile.Table), dir, "writer")
	if err == nil || !strings.Contains(err.Error(), cause) || name != filepath.Join(dir, file) {
		t.Errorf("got %s: %v; want %s: %s", name, err, file, cause)
	}
}

func TestBoundPolicyKeepsItsOrderAndProtectsItsChain(t *testing.T) {
	var files callerfile.Table
	name, p, err := Policy(&files, build(t, edit{}), "writer")
	if err != nil || !slices.Equal(p.DenyWritePaths, []string{"/b", "/a", "/b"}) || !strings.HasSuffix(name, policyFile) || len(files.Paths()) != 3 {
		t.Errorf("got %s, %+v, %v, %q", name, p, err, files.Paths())
	}
}

func TestBrokenChain(t *testing.T) {
	for _, c := range []struct {
		edit
		blamed, cause string
	}{
		{edit{rootFile, `"id": "writer"`, `"id": "other"`}, rootFile, "choose one of: other"},
		{edit{rootFile, `"agents": [`, `"agents": [{"id": "writer"},`}, rootFile, "more than once"},
		{edit{rootFile, "1.0.0-draft", "2.0.0"}, rootFile, "schemaVersion"},
		{edit{rootFile, "false", "true"}, rootFile, "critical extension"},
		{edit{rootFile, `"name": "s"`, `"Name": "s"`}, rootFile, "Name (line 1"},
		{edit{rootFile, `"name": "s"`, `"name": "s", "name": "t"`}, rootFile, "duplicate"},
		{edit{rootFile, `"s"`, strings.Repeat("[", 200)}, rootFile, "100 levels"},
		{edit{rootFile, agentFile, "../" + agentFile}, rootFile, "not clean"},
		{edit{rootFile, agentMediaType, "text/plain"}, rootFile, "mediaType"},
		{edit{rootFile, "sha256:", "sha256:0"}, agentFile, "digest"},
		{edit{agentFile, `"id":"writer"`, `"id":"other"`}, agentFile, "id is"},
		{edit{agentFile, `{"id"`, `{ "id"`}, agentFile, "canonical"},
		{edit{agentFile, `"policy"`, `"policies"`}, agentFile, "unknown field"},
		{edit{agentFile, `"model":{"model":"m","protocol":"p"},"policy"`, `"model"`}, agentFile, "binds no policy"},
		{edit{agentFile, policyFile, "policies/other.json"}, agentFile, "policy.path"},
		{edit{agentFile, `"size":`, `"size":1`}, policyFile, "size"},
		{edit{agentFile, "policy.v1", "policy.v2"}, policyFile, "mediaType"},
		{edit{policyFile, `"}`, "\"}\n"}, policyFile, "canonical"},
		{edit{policyFile, `"/a"`, `"a"`}, policyFile, "denyWritePaths[1]"},
	} {
		wantRefusal(t, build(t, c.edit), c.blamed, c.cause)
	}
}

func TestStorage(t *testing.T) {
	for cause, replace := range map[string]func(path string) error{
		"no such file": func(string) error { return nil },
		"symlink":      func(path string) error { return os.Symlink("writer.json.moved", path) },
		"regular":      func(path string) error { return syscall.Mkfifo(path, 0o644) },
		// Not JSON either: the digest is checked before decoding.
		"digest": func(path string) error { return os.WriteFile(path, make([]byte, 120), 0o644) },
	} {
		dir := build(t, edit{})
		path := filepath.Join(dir, policyFile)
		if err := errors.Join(os.Rename(path, path+".moved"), replace(path)); err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, dir, policyFile, cause)
	}
}
