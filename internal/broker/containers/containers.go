// Package containers acts on containers through the Docker engine's socket.
package containers

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/tail"
)

// Docker is a client for one engine. It connects on first use.
type Docker struct{ client *client.Client }

// New returns a client for the engine at a Unix socket.
func New(socket string) (Docker, error) {
	c, err := client.New(client.WithHost("unix://" + socket))
	return Docker{c}, err
}

// CheckName refuses what cannot be a container's name, and so could alter the engine's URL.
func CheckName(name string) error {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if name == "" || len(name) > 255 || !strings.Contains(alphanumeric, name[:1]) || strings.Trim(name, alphanumeric+"_.-") != "" {
		return api.Errorf(api.Invalid, "%.256q is not a container name", name)
	}
	return nil
}

// List returns every container.
func (d Docker) List(ctx context.Context) (all []api.Container, err error) {
	list, err := d.client.ContainerList(ctx, client.ContainerListOptions{All: true})
	if err != nil {
		return nil, unavailable(err)
	}
	for _, c := range list.Items {
		for _, name := range c.Names {
			// The other names are those of links, such as /web/db.
			if name = strings.TrimPrefix(name, "/"); CheckName(name) == nil {
				all = append(all, api.Container{Name: name, ID: c.ID, Image: c.Image, State: string(c.State)})
			}
		}
	}
	return all, nil
}

// Inspect returns a container's state.
func (d Docker) Inspect(ctx context.Context, name string) (api.Container, error) {
	c, err := d.find(ctx, name)
	if err != nil {
		return api.Container{}, err
	}
	summary := api.Container{Name: name, ID: c.ID, Image: c.Config.Image, State: string(c.State.Status), Started: c.State.StartedAt}
	if c.State.Health != nil {
		summary.Health = string(c.State.Health.Status)
	}
	return summary, nil
}

// find looks a container up by its name alone. The engine also takes the start
// of an id, by which a pattern such as "db*" would reach other containers.
func (d Docker) find(ctx context.Context, name string) (container.InspectResponse, error) {
	found, err := d.client.ContainerInspect(ctx, name, client.ContainerInspectOptions{})
	c := found.Container
	switch {
	case errdefs.IsNotFound(err), err == nil && c.Name != "/"+name:
		return c, api.Errorf(api.NotFound, "there is no container named %s", name)
	case err != nil:
		return c, unavailable(err)
	case c.State == nil || c.Config == nil:
		return c, unavailable(errors.New("its answer lacks the container's state"))
	}
	return c, nil
}

// Change starts, stops or restarts a container. Only an error with the code
// [api.Failed] can come after the action was sent.
func (d Docker) Change(ctx context.Context, action, name string) (after api.Container, err error) {
	c, err := d.find(ctx, name)
	if err != nil {
		return after, err
	}
	switch action {
	case "start":
		_, err = d.client.ContainerStart(ctx, c.ID, client.ContainerStartOptions{})
	case "stop":
		_, err = d.client.ContainerStop(ctx, c.ID, client.ContainerStopOptions{})
	case "restart":
		_, err = d.client.ContainerRestart(ctx, c.ID, client.ContainerRestartOptions{})
	default:
		err = errors.ErrUnsupported
	}
	if err == nil {
		after, err = d.Inspect(ctx, name)
		// A container started with --rm goes when it stops.
		if err != nil && api.ErrorOf(err).Code == api.NotFound {
			return api.Container{Name: name, ID: c.ID, Image: c.Config.Image, State: "removed"}, nil
		}
	}
	if err != nil {
		return after, api.Errorf(api.Failed, "%s %s: %v", action, name, err)
	}
	return after, nil
}

// Logs returns the last lines of a container's output.
func (d Docker) Logs(ctx context.Context, name string, lines uint16) (api.Content, error) {
	c, err := d.find(ctx, name)
	if err != nil {
		return api.Content{}, err
	}
	stream, err := d.client.ContainerLogs(ctx, c.ID, client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Tail: strconv.Itoa(int(lines))})
	if err != nil {
		return api.Content{}, unavailable(err)
	}
	defer func() { _ = stream.Close() }()
	output := tail.New(api.MaxLogs)
	if c.Config.Tty {
		_, err = io.Copy(output, stream)
	} else {
		_, err = stdcopy.StdCopy(output, output, stream)
	}
	return output.Content(), err
}

func unavailable(err error) error { return api.Errorf(api.Unavailable, "the Docker engine: %v", err) }
