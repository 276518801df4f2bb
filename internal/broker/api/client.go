package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/go-json-experiment/json"
)

// Client calls the broker at one socket.
type Client struct{ socket string }

// NewClient returns a client for the socket at path.
func NewClient(path string) Client { return Client{path} }

// Call performs the operation once, and never retries. Only a mutation needs
// an invocation id. An error from the broker is an [*Error]; after any other,
// the outcome is unknown, and a repeat under the same id will tell it.
func (op Op[Request, Result]) Call(ctx context.Context, c Client, invocation string, request Request) (result Result, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return result, Errorf(Invalid, "cannot encode the request: %v", err)
	}
	post, err := http.NewRequest(http.MethodPost, "http://broker/v1/"+op.Name, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	post.Header.Set("Content-Type", "application/json")
	post.Header.Set(InvocationHeader, invocation)
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.socket)
	if err != nil {
		return result, Errorf(Unavailable, "cannot reach the broker: %v", err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	// The broker may refuse a request before reading it all, and then its
	// answer says more than the failed write.
	sendErr := post.Write(conn)
	answer, err := http.ReadResponse(bufio.NewReader(conn), post)
	if err != nil {
		return result, fmt.Errorf("no answer from the broker: %w", cmp.Or(ctx.Err(), sendErr, err))
	}
	if answer.StatusCode == http.StatusOK {
		err = json.UnmarshalRead(answer.Body, &result)
		return result, err
	}
	refusal := new(Error)
	if err := json.UnmarshalRead(answer.Body, refusal); err != nil {
		return result, fmt.Errorf("the broker answered %s", answer.Status)
	}
	return result, refusal
}
