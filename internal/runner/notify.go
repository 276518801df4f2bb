package runner

import (
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"

	"agentsuite-provider/internal/escape"
)

// Without NOTIFY_SOCKET these do nothing. A failure to send is not ours to
// act on: the variable may be a launcher's leftover, and a manager that does
// wait for us ends the unit by its own timeout.

func notifyReady() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady+"\nSTATUS=enforcing") }

func notifyStatus(text string) {
	// systemd drops a message of more than 4096 bytes, and one that is not UTF-8.
	text = escape.Text(text)
	_, _ = daemon.SdNotify(false, "STATUS="+strings.ToValidUTF8(text[:min(len(text), 4000)], ""))
}

// isNotifySocket matches the variable through which a command could speak for the unit.
func isNotifySocket(variable string) bool { return strings.HasPrefix(variable, "NOTIFY_SOCKET=") }
