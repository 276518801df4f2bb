package cageforge_test

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"agentsuite-provider/test/harness"
)

// scene is a tree, as entries for Populate, and the policies over it.
type scene struct {
	entries          []string
	profile, ceiling string
}

func drawScene(t *rapid.T) scene {
	folder := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "a", "b", ".git"}), 0, 3), func(parts []string) string {
		return path.Join(append(parts, ".")...)
	})
	var s scene
	places := []string{"."}
	for _, dir := range rapid.SliceOfN(folder, 3, 6).Draw(t, "folders") {
		file := path.Join(dir, rapid.SampledFrom([]string{"f", "g.key"}).Draw(t, "file"))
		for at := file; !slices.Contains(places, at); at = path.Dir(at) {
			places = append(places, at)
			s.entries = append(s.entries, at+map[bool]string{false: "/"}[at == file])
		}
	}
	policy := func() string {
		rules := []string{"SYSTEM"}
		// The root is usually granted, or most trees would be denied whole.
		if access := rapid.SampledFrom([]string{"write", "write", "read", ""}).Draw(t, "root"); access != "" {
			rules = append(rules, fmt.Sprintf(`{ target = "workspace-root", access = %q }`, access))
		}
		for _, place := range rapid.SliceOfNDistinct(rapid.SampledFrom(slices.Concat(places[1:], []string{"new"})), 1, 4, rapid.ID).Draw(t, "places") {
			accesses := []string{"read", "write", "deny"}
			if place == "new" {
				accesses = []string{"deny"}
			}
			rules = append(rules, fmt.Sprintf(`{ target = "workspace", path = %q, access = %q, missing_path = "skip" }`,
				place, rapid.SampledFrom(accesses).Draw(t, "access")))
		}
		for _, glob := range rapid.SliceOfN(rapid.SampledFrom([]string{"**/*.key", "*/{b,f}", "a/**/f", "[!a]/?.key", "a[!x]f"}), 0, 1).Draw(t, "globs") {
			rules = append(rules, fmt.Sprintf(`{ target = "workspace-glob", pattern = %q, access = "deny" }`, glob))
		}
		return fmt.Sprintf("filesystem.security.dangerously_allow_git_write = %v\nfilesystem.rules = [\n%s]",
			rapid.Bool().Draw(t, "git"), strings.Join(rules, ",\n"))
	}
	if s.profile = policy(); rapid.Bool().Draw(t, "ceiling") {
		s.ceiling = policy()
	}
	return s
}

func TestKernelAgreesWithExplain(t *testing.T) {
	scenes := 36
	if testing.Short() {
		scenes = 3
	}
	modes := harness.Modes()
	for seed := range scenes {
		mode, s := modes[seed%len(modes)], rapid.Custom(drawScene).Example(seed)
		t.Run(fmt.Sprint(seed, "-", mode.Name), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("tree %q\nprofile: %s\nceiling: %s", s.entries, s.profile, s.ceiling)
				}
			})
			s.compare(t, mode)
		})
	}
}

func (s scene) compare(t *testing.T, mode harness.Mode) {
	root := mode.TempDir(t)
	mode.Populate(t, root, s.entries...)
	options := append(profile(t, mode, s.profile), "--workspace", root)
	if s.ceiling != "" {
		options = append(options, "--ceiling", profile(t, mode, s.ceiling)[1])
	}
	verdicts := map[string]map[string]bool{}
	entries := append(s.entries, "./")
	for _, entry := range entries {
		verdicts[entry] = explain(t, mode, "/usr", options, root+"/"+entry)
		if strings.HasSuffix(entry, "/") {
			verdicts[entry+"new"] = explain(t, mode, "/usr", options, root+"/"+entry+"new")
		}
	}
	kernel := probe(t, mode, "/usr", options...)
	agree := func(what, entry string, explained, happened bool) {
		if explained != happened {
			t.Errorf("%s %s: explain says %v, the kernel %v", what, entry, explained, happened)
		}
	}
	// Reads come first, while every file still holds its name.
	for _, entry := range entries {
		name := root + "/" + entry
		if !strings.HasSuffix(entry, "/") {
			agree("read", entry, verdicts[entry]["read"], kernel.Do("read", name).Errno == 0)
			continue
		}
		listing := kernel.Do("list", name)
		if verdicts[entry]["read"] {
			agree("list", entry, true, listing.Errno == 0)
			continue
		}
		// A folder that is not granted may show only the way to something that is.
		for child := range strings.FieldsSeq(listing.Value) {
			agree("see", entry+child, slices.ContainsFunc(s.entries, func(e string) bool {
				return verdicts[e]["read"] && strings.HasPrefix(e+"/", path.Join(entry, child)+"/")
			}), true)
		}
	}
	// Changes are judged from outside.
	for _, entry := range entries {
		name, written := root+"/"+entry, entry
		kernel.Do("chmod", name, "0707")
		info, err := os.Stat(name)
		harness.Check(t, err)
		agree("chmod", entry, verdicts[entry]["write"], info.Mode().Perm() == 0o707)
		if info.IsDir() {
			written += "new"
		}
		result := kernel.Do("write", root+"/"+written, "changed")
		text, _ := os.ReadFile(root + "/" + written)
		agree("write", written, verdicts[written]["write"], string(text) == "changed")
		agree("be told of writing", written, verdicts[written]["write"], result.Errno == 0)
	}
}
