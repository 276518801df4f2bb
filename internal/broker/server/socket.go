package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
)

// listenForAgents takes the socket that systemd holds, or else makes one.
func listenForAgents(name string) (*net.UnixListener, error) {
	passed, err := activation.Listeners()
	if err != nil {
		return nil, err
	}
	if len(passed) == 0 {
		return listen(name, 0, 0o666)
	}
	socket, ok := passed[0].(*net.UnixListener)
	if !ok || len(passed) > 1 || socket.Addr().String() != name {
		return nil, fmt.Errorf("systemd passed a socket other than %s; make the socket unit's ListenStream and --agent-socket agree", name)
	}
	return socket, nil
}

func listen(name string, owner uint32, mode fs.FileMode) (*net.UnixListener, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), removeStale(name)); err != nil {
		return nil, err
	}
	// Nobody without capabilities can connect before the owner is set.
	previous := syscall.Umask(0o777)
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	syscall.Umask(previous)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Lchown(name, int(owner), -1), os.Chmod(name, mode)); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// removeStale removes the socket of a broker that was killed, and nothing else.
func removeStale(name string) error {
	if info, err := os.Lstat(name); err != nil || info.Mode().Type() != fs.ModeSocket {
		return nil
	}
	live, err := net.Dial("unix", name)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(name)
	}
	if err == nil {
		_ = live.Close()
	}
	return fmt.Errorf("another server is listening at %s", name)
}
