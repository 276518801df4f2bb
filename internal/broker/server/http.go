package server

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/engine"
)

const (
	// transferPatience is for the headers, for the body and for the answer, each.
	transferPatience = 5 * time.Second
	queuePatience    = 8 * time.Second
	maxHeaderBytes   = 8 << 10
)

var errTooSlow = api.Errorf(api.TooSlow, "the headers and the body must each arrive within %v", transferPatience)

type connKey struct{}

// door serves the operations of one socket.
type door struct {
	// role is who may come in: "agent" or "operator".
	role     string
	handlers map[string]engine.Handler
}

func newServer(role string, handlers []engine.Handler) *http.Server {
	d := door{role, map[string]engine.Handler{}}
	for _, h := range handlers {
		d.handlers["/v1/"+h.Name] = h
	}
	s := &http.Server{
		Handler:                      d,
		ReadTimeout:                  transferPatience,
		MaxHeaderBytes:               maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		ConnContext:                  func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	s.SetKeepAlivesEnabled(false)
	return s
}

func (d door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(connKey{}).(*conn)
	c.handled.Store(true)
	h, err := d.route(c, r)
	// A body of unknown length may be a large one.
	if err == nil && (h.Bulky || h.Upload && (r.ContentLength < 0 || r.ContentLength > api.MaxRequest)) {
		select {
		case c.quota.bulky <- struct{}{}:
			defer func() { <-c.quota.bulky }()
		case <-time.After(queuePatience):
			err = api.Errorf(api.Busy, "a user may have %d large requests at once; try again", maxBulky)
		}
	}
	var body []byte
	if err == nil {
		body, err = receive(w, r, c, limit(h))
	}
	if err == nil {
		body, err = h.Serve(r.Context(), engine.Call{UID: c.uid, Invocation: r.Header.Get(api.InvocationHeader), Body: body})
	}
	status := http.StatusOK
	if err != nil {
		status, body = api.ErrorOf(err).Code.Status(), encode(api.ErrorOf(err))
	}
	_ = c.SetWriteDeadline(time.Now().Add(transferPatience))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

func (d door) route(c *conn, r *http.Request) (engine.Handler, error) {
	h, known := d.handlers[r.URL.Path]
	switch {
	case !c.admitted:
		return h, api.Deny("--"+d.role, "does not name uid %d", c.uid)
	case !known || r.Method != http.MethodPost:
		return h, api.Errorf(api.NotFound, "the %ss' socket has no operation %.16s %.64q; each is POST /v1/NAME", d.role, r.Method, r.URL.Path)
	case r.ContentLength > limit(h):
		return h, errTooLarge(limit(h))
	}
	return h, nil
}

func limit(h engine.Handler) int64 {
	if h.Upload {
		return api.MaxUpload
	}
	return api.MaxRequest
}

func receive(w http.ResponseWriter, r *http.Request, c *conn, limit int64) ([]byte, error) {
	_ = c.SetReadDeadline(time.Now().Add(transferPatience))
	// One allocation, because a growing buffer would leave as much again behind.
	size := r.ContentLength
	if size < 0 {
		size = limit
	}
	body := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, errTooLarge(limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errTooSlow
	}
	if err != nil {
		return nil, api.Errorf(api.Invalid, "cannot read the body: %v", err)
	}
	// net/http reads on to notice a hang-up, and would take a timeout for one.
	return body.Bytes(), c.SetReadDeadline(time.Time{})
}

func errTooLarge(limit int64) error {
	return api.Errorf(api.TooLarge, "the body of this operation may have %d bytes, and a file's content %d MiB", limit, api.MaxContent>>20)
}

func encode(e *api.Error) []byte {
	// With invalid UTF-8 replaced, a struct of strings always encodes.
	body, _ := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	return body
}
