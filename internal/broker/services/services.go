// Package services acts on systemd units over the system bus.
package services

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/tail"
)

// CheckName refuses all but a whole unit name. Elsewhere systemd would take a
// path or a pattern, and act on units that the policy never matched.
func CheckName(name string) error {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:-_.@\\"
	dot := strings.LastIndexByte(name, '.')
	if dot > 0 && len(name) < 256 && strings.Trim(name, letters) == "" {
		switch name[dot+1:] {
		case "service", "socket", "timer", "path", "target", "mount", "automount", "swap", "slice", "scope", "device":
			return nil
		}
	}
	return api.Errorf(api.Invalid, "%.256q is not a whole unit name, such as app.service", name)
}

// slots bounds our connections: the bus allows each user only so many, and
// root's other programs need theirs.
var slots = make(chan struct{}, 16)

// connect gives each request its own connection, so a restart of the bus or of
// systemd leaves nothing stale.
func connect(ctx context.Context) (conn *dbus.Conn, hangUp func(), err error) {
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, api.Errorf(api.Busy, "too many requests are waiting for systemd")
	}
	if conn, err = dbus.NewSystemConnectionContext(ctx); err != nil {
		<-slots
		return nil, nil, api.Errorf(api.Unavailable, "cannot reach systemd on the system bus: %v", err)
	}
	return conn, func() { conn.Close(); <-slots }, nil
}

// List returns the loaded units.
func List(ctx context.Context) (units []api.Unit, err error) {
	conn, hangUp, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	all, err := conn.ListUnitsContext(ctx)
	for _, u := range all {
		units = append(units, unit(u))
	}
	return units, err
}

// Status returns a unit's state.
func Status(ctx context.Context, name string) (api.Unit, error) {
	conn, hangUp, err := connect(ctx)
	if err != nil {
		return api.Unit{}, err
	}
	defer hangUp()
	return status(ctx, conn, name)
}

func status(ctx context.Context, conn *dbus.Conn, name string) (api.Unit, error) {
	found, err := conn.ListUnitsByNamesContext(ctx, []string{name})
	if err != nil {
		return api.Unit{}, api.Errorf(api.Unavailable, "cannot look up %s: %v", name, err)
	}
	if len(found) != 1 || found[0].LoadState == "not-found" && found[0].ActiveState == "inactive" {
		return api.Unit{}, api.Errorf(api.NotFound, "systemd has no unit %s", name)
	}
	state := unit(found[0])
	enabled, err := conn.GetUnitPropertyContext(ctx, name, "UnitFileState")
	if err != nil {
		return state, api.Errorf(api.Unavailable, "cannot look up %s: %v", name, err)
	}
	state.Enabled, _ = enabled.Value.Value().(string)
	return state, nil
}

func unit(u dbus.UnitStatus) api.Unit {
	return api.Unit{Name: u.Name, Description: u.Description, Load: u.LoadState, Active: u.ActiveState, Sub: u.SubState}
}

// Change performs a managing action and waits for its end. Only an error with
// the code [api.Failed] can come after the action was sent.
func Change(ctx context.Context, action, name string) (api.Unit, error) {
	conn, hangUp, err := connect(ctx)
	if err != nil {
		return api.Unit{}, err
	}
	defer hangUp()
	after, err := status(ctx, conn, name)
	if err != nil {
		return after, err
	}
	if err = perform(ctx, conn, action, name); err == nil {
		after, err = status(ctx, conn, name)
	}
	if err != nil {
		return after, api.Errorf(api.Failed, "%s %s: %v", action, name, err)
	}
	return after, nil
}

func perform(ctx context.Context, conn *dbus.Conn, action, name string) (err error) {
	done := make(chan string, 1)
	switch action {
	case "start":
		_, err = conn.StartUnitContext(ctx, name, "replace", done)
	case "stop":
		_, err = conn.StopUnitContext(ctx, name, "replace", done)
	case "restart":
		_, err = conn.RestartUnitContext(ctx, name, "replace", done)
	case "reload":
		_, err = conn.ReloadUnitContext(ctx, name, "replace", done)
	case "enable":
		_, _, err = conn.EnableUnitFilesContext(ctx, []string{name}, false, false)
		return errors.Join(err, conn.ReloadContext(ctx))
	case "disable":
		_, err = conn.DisableUnitFilesContext(ctx, []string{name}, false)
		return errors.Join(err, conn.ReloadContext(ctx))
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return err
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("systemd's job ended with %q", result)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Logs returns the last lines of a unit's journal. The journal has no D-Bus
// interface and its library needs cgo, so journalctl reads it.
func Logs(ctx context.Context, name string, lines uint16) (api.Content, error) {
	output := tail.New(api.MaxLogs)
	cmd := exec.CommandContext(ctx, "journalctl", "--quiet", "--no-pager", "--output=short-iso", "--unit="+name, fmt.Sprint("--lines=", lines))
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Run(); err != nil {
		return api.Content{}, api.Errorf(api.Unavailable, "journalctl: %v: %.256s", err, output.Content().Content)
	}
	return output.Content(), nil
}
