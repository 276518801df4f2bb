package main

// kernels are Debian 12 metapackages. Every job of the matrix that names no
// kernel runs on each of them.
var kernels = []kernel{
	{"6.1", "linux-image-cloud-amd64"},
	{"6.12", "linux-image-6.12-cloud-amd64"},
}

// hosts maps each way to boot to what it adds to the kernel's command line.
// guest/init.sh sets up the rest, and tests find the name in $VMTEST_HOST.
var hosts = map[string]string{
	"plain":       "",
	"systemd":     "systemd.show_status=error",
	"no-landlock": "lsm=yama,apparmor",
	"cgroup-v1":   "",
}

// matrix is what `make vmtest` runs, longest first. It leaves out the packages
// whose results no kernel can change.
var matrix = []job{
	{host: "plain", packages: []string{"./test/conformance"}},
	{host: "systemd", kernel: "6.1", packages: []string{"./test/broker", hostsTests, installedTests}},
	{host: "plain", packages: []string{
		"./internal/capcheck", "./internal/child", "./internal/egress", "./internal/fsdeny", "./internal/launch",
		"./internal/mediate", "./internal/mounts", "./internal/sandbox", "./internal/seccomp", "./internal/sockdiag",
		"./internal/walk", "./test/cageforge", hostsTests,
	}},
	{host: "no-landlock", packages: []string{hostsTests}},
	{host: "cgroup-v1", packages: []string{hostsTests}},
}

// hostsTests is the package whose results are the table in the manual.
const hostsTests = "./vmtest/hosts"

// installedTests is the package that needs the output of `make dist` in its guest.
const installedTests = "./vmtest/installed"

type kernel struct {
	name        string
	metapackage string
}

// A job is one boot that runs the tests of some packages.
type job struct {
	kernel   string
	host     string
	packages []string
}
