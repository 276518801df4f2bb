// Package images builds and caches what a guest boots: a Debian root
// filesystem, kernels with their modules, and an initramfs.
//
// Each entry is a directory that a shell script fills. Its name holds a digest
// of the script and its arguments, so a changed recipe makes a new entry and
// checkouts can share one cache.
package images

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var (
	//go:embed root.sh
	rootScript string
	//go:embed kernel.sh
	kernelScript string
	//go:embed boot.sh
	bootScript string
)

// Set is the files of one bootable guest.
type Set struct {
	Kernel    string
	Initramfs string
	Root      string // ext4
	Modules   string // ext4, the contents of /lib/modules
}

// Debian returns a guest whose kernel is the one that a Debian metapackage names.
func Debian(ctx context.Context, metapackage string) (Set, error) {
	dir, err := entry(ctx, metapackage, kernelScript, metapackage)
	if err != nil {
		return Set{}, err
	}
	return around(ctx, filepath.Join(dir, "vmlinuz"), filepath.Join(dir, "lib/modules"), "")
}

// Local returns a guest for a kernel image, with the modules in lib/modules beside it, if any.
func Local(ctx context.Context, image string) (Set, error) {
	image, err := filepath.Abs(image)
	if err != nil {
		return Set{}, err
	}
	if _, err := os.Stat(image); err != nil {
		return Set{}, err
	}
	modules := filepath.Join(filepath.Dir(image), "lib/modules")
	// Each installation of modules writes this anew, and so renews the cache.
	indexes, err := fs.Glob(os.DirFS(modules), "*/modules.dep")
	switch {
	case err != nil:
		return Set{}, err
	case len(indexes) == 0:
		return around(ctx, image, "", "")
	case len(indexes) > 1:
		return Set{}, fmt.Errorf("%s holds the modules of more than one kernel", modules)
	}
	index, err := os.Stat(filepath.Join(modules, indexes[0]))
	if err != nil {
		return Set{}, err
	}
	return around(ctx, image, modules, index.ModTime().UTC().String())
}

// around builds the images for a kernel. stamp only tells cache entries apart.
func around(ctx context.Context, kernel, modules, stamp string) (Set, error) {
	root, err := entry(ctx, "root", rootScript)
	if err != nil {
		return Set{}, err
	}
	boot, err := entry(ctx, "boot", bootScript, filepath.Join(root, "busybox"), modules, stamp)
	if err != nil {
		return Set{}, err
	}
	return Set{
		Kernel:    kernel,
		Initramfs: filepath.Join(boot, "initramfs"),
		Root:      filepath.Join(root, "root.img"),
		Modules:   filepath.Join(boot, "modules.img"),
	}, nil
}

// entry returns the directory that script fills, and runs script if it is not cached.
func entry(ctx context.Context, name, script string, args ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "agentsuite-provider", "vmtest-v1")
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q", script, args))
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", name, digest[:6]))

	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	fmt.Fprintf(os.Stderr, "vmtest: building %s\n", dir)
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := os.Mkdir(partial, 0o755); err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", script, name}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = partial, os.Stderr, os.Stderr
	// A killed mmdebstrap would leave its mounts behind.
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("build the %s image: %w", name, err)
	}
	return dir, os.Rename(partial, dir)
}
