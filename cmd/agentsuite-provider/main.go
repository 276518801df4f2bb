// Command agentsuite-provider runs an untrusted command under policies that the
// kernel enforces, or refuses to run it. See docs/cli.md.
package main

import (
	"os"

	"agentsuite-provider/cmd/agentsuite-provider/cli"
)

// version is set with -ldflags "-X main.version=…".
var version string

func main() { os.Exit(cli.Main(version, os.Args[1:])) }
