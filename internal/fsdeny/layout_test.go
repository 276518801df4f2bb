package fsdeny

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
)

// surveyTree surveys a small tree, on a mount table that needs no mounts.
func surveyTree(t *testing.T, layer func(top string) plan.FileLayer) (string, *Layout, error) {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	for _, step := range []error{
		err, os.MkdirAll(top+"/a/dir", 0o755), os.Mkdir(top+"/b", 0o755), os.WriteFile(top+"/a/file", nil, 0o644),
		os.Symlink("b/../a/dir", top+"/link"), os.Symlink("loop", top+"/loop"),
	} {
		if step != nil {
			t.Fatal(step)
		}
	}
	table, err := mounts.Read(strings.NewReader("2 1 8:1 / / rw - ext4 /dev/sda rw\n"))
	if err != nil {
		t.Fatal(err)
	}
	layout, err := Survey(Input{Layers: []plan.FileLayer{layer(top)}, UID: os.Geteuid(), Mounts: table})
	return top, layout, err
}

func TestKindsOfDeniedPath(t *testing.T) {
	for name, want := range map[string]struct {
		protected, ancestors []string
		mediated             bool
	}{
		"/a/dir":        {[]string{"anchored /a/dir"}, []string{"/a"}, false},
		"/a/file":       {[]string{"named /a/file"}, []string{"/a"}, true},
		"/absent/inner": {[]string{"named /absent/inner"}, []string{"/absent"}, true},
		"/link":         {[]string{"anchored /a/dir", "named /link"}, []string{"/a", "/b"}, true},
	} {
		top, layout, err := surveyTree(t, func(top string) plan.FileLayer { return plan.DenyWrite("test", []string{top + name}) })
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		var protected []string
		for _, p := range layout.Protected {
			protected = append(protected, p.Kind+" "+strings.TrimPrefix(p.Path, top))
		}
		ancestors := slices.DeleteFunc([]string{"/a", "/a/dir", "/absent", "/b"}, func(dir string) bool { return !layout.IsAncestor(top + dir) })
		if !slices.Equal(protected, want.protected) || !slices.Equal(ancestors, want.ancestors) || layout.Mediated != want.mediated {
			t.Errorf("%s: protected %q, ancestors %q, mediated %v", name, protected, ancestors, layout.Mediated)
		}
	}
}

func TestRefusedRules(t *testing.T) {
	for mention, rule := range map[string]plan.FileRule{
		"loop of symlinks":       {Path: "/loop", Access: plan.Read},
		"does not exist":         {Path: "/absent", Access: plan.Read, MustExist: true},
		"reached through":        {Path: "/link", Access: plan.Read, NoSymlinks: true},
		"the command may change": {Path: "/link", Access: plan.Write},
	} {
		_, _, err := surveyTree(t, func(top string) plan.FileLayer {
			rule.Path = top + rule.Path
			return plan.FileLayer{Default: plan.Deny, Rules: []plan.FileRule{{Path: top, Access: plan.Write}, {Path: top + "/a", Access: plan.Read}, rule}}
		})
		if err == nil || refusal.Of(err).Code != refusal.Path || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s: %v", mention, err)
		}
	}
}

func TestSplitGlob(t *testing.T) {
	for glob, want := range map[string][2]string{
		"/a/b/**/*.pem": {"/a/b", "**/*.pem"},
		"/*/key":        {"/", "*/key"},
		`/a\[1\]/b\\/c`: {`/a[1]/b\`, "c"},
		"/a/{b,c}/d":    {"/a", "{b,c}/d"},
	} {
		if base, pattern := splitGlob(glob); [2]string{base, pattern} != want {
			t.Errorf("%s: %q, %q", glob, base, pattern)
		}
	}
}
