package mounts

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const sample = `20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 8:1 /srv/app /mnt/app rw - ext4 /dev/sda1 rw
22 20 8:1 /srv/app/keys/old /mnt/with\040space rw - ext4 /dev/sda1 rw
23 20 8:1 /srv /covered rw - ext4 /dev/sda1 rw
24 23 0:30 / /covered rw - tmpfs tmpfs rw
25 20 0:31 / /srv/app/cache rw - tmpfs tmpfs rw
26 20 8:1 /srv/application /mnt/other rw - ext4 /dev/sda1 rw
27 20 0:32 /@home /home rw - btrfs /dev/sdb rw
28 20 0:32 / /pool rw - btrfs /dev/sdb rw
29 23 0:33 / /covered/lost rw - tmpfs tmpfs rw
`

func TestAliases(t *testing.T) {
	table, err := Read(strings.NewReader(sample))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][]string{
		"/srv/app/keys":  {"/mnt/app/keys", "/mnt/with space"},
		"/mnt/app/a":     {"/srv/app/a"},
		"/mnt/app/cache": nil, // Another mount covers it at /srv/app/cache.
		"/srv/app/cache": nil,
		"/home/me/.ssh":  {"/pool/@home/me/.ssh"},
		"/etc":           nil,
	} {
		if got := table.Aliases(name); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if got := table.Of("/covered/lost/x").ID; got != 24 {
		t.Errorf("a covered mount is reached: %d", got)
	}
	if got := table.Beneath("/srv"); len(got) != 1 || got[0].ID != 25 {
		t.Errorf("beneath /srv: %v", got)
	}
}

func TestRootMustBeAMountPoint(t *testing.T) {
	if _, err := Read(strings.NewReader("25 20 0:31 / /proc rw - proc proc rw\n")); err == nil {
		t.Error("a chroot's table was accepted")
	}
}

// optionFor writes a layer as its mounter and then the kernel escape it.
func optionFor(dir string) string {
	var out strings.Builder
	for _, c := range []byte(strings.NewReplacer(`\`, `\\`, ":", `\:`, ",", `\,`).Replace(dir)) {
		if strings.IndexByte(", \t\n\\", c) >= 0 {
			fmt.Fprintf(&out, `\%03o`, c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

func TestOverlayLayersRoundTrip(t *testing.T) {
	dir := rapid.StringMatching(`/[a-c0-7é:,= \\\n/]{0,12}`)
	rapid.Check(t, func(t *rapid.T) {
		upper, a, b := dir.Draw(t, "upper"), dir.Draw(t, "a"), dir.Draw(t, "b")
		got := OverlayLayers(&Mount{VFSOptions: "rw,lowerdir=" + optionFor(a) + ":" + optionFor(b) + ",upperdir=" + optionFor(upper)})
		if got.Upper != upper || !slices.Equal(got.Lower, []string{a, b}) {
			t.Fatalf("got %q", got)
		}
	})
}

func FuzzOverlayLayers(f *testing.F) {
	f.Add(`rw,lowerdir=/a\134:b::/c,upperdir=/u\040v,workdir=/w,lowerdir+=/d`)
	f.Fuzz(func(t *testing.T, options string) {
		layers := OverlayLayers(&Mount{VFSOptions: options})
		if size := len(layers.Upper + layers.Work + strings.Join(layers.Lower, "")); size > len(options) {
			t.Errorf("%d bytes of layers from %d of options", size, len(options))
		}
	})
}
