package cageforge

import (
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"
)

func TestClassesStayWithinAComponent(t *testing.T) {
	for _, class := range []string{"[!x]", "[^.]", "[!0-9]", "[!]]", "[!-,}]", `[!\]`, "[ -~]", "[a+-9]", "[]]", "[a-c]"} {
		for c := range byte(128) {
			name := "a" + string(c) + "b"
			want := c != '/' && doublestar.MatchUnvalidated(doubleBackslashes("a"+class+"b"), name)
			if got, err := doublestar.Match(doublestarGlob("a"+class+"b"), name); got != want || err != nil {
				t.Errorf("%s on %q: %v, %v", class, name, got, err)
			}
		}
	}
}

func TestAcceptedGlobsAreValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"[", "[!", "]", "]", "{", "}", ",", "-", `\`, "a", "/", "*", "[!a]"})
		glob := strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "glob"), "")
		p, err := Load("f", []byte(header+fileRules(`target="absolute-glob",access="deny",pattern='/`+glob+`'`)), "p")
		if err != nil {
			return
		}
		launch, _ := Resolve(p, nil, Context{Dir: "/"})
		if got := launch.Plan.Files[0].DenyGlobs[0]; !doublestar.ValidatePattern(got) {
			t.Fatalf("%q became %q", glob, got)
		}
	})
}
