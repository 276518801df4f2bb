package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	statusBadRequest     = "400 Bad Request"
	statusForbidden      = "403 Forbidden"
	statusHeadTooLarge   = "431 Request Header Fields Too Large"
	statusBadGateway     = "502 Bad Gateway"
	statusGatewayTimeout = "504 Gateway Timeout"

	failurePrefix = "agentsuite-provider: "

	// lingerTime is how long a client has to read a final answer. Closing with
	// its bytes unread resets the connection, which can discard that answer.
	lingerTime = time.Second
)

func (s *session) serveHTTP() {
	head, err := readHead(s.client.head)
	if err != nil {
		if s.client.quota.N == 0 {
			s.fail(statusHeadTooLarge, fmt.Errorf("the request's head exceeds %d bytes", s.limits.HeaderBytes))
		} else {
			s.fail(statusBadRequest, err)
		}
		return
	}
	req, err := parseRequest(head)
	if err != nil {
		s.fail(statusBadRequest, err)
		return
	}
	operation := "http-request"
	if req.tunnel {
		operation = "http-connect"
	}
	if err := s.open(operation, req.host, req.port); err != nil {
		s.fail(statusOf(err), err)
		return
	}
	if !req.tunnel {
		s.exchange(req)
	} else if _, err := io.WriteString(s.client, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		s.tunnel()
	}
}

// request is what a client asks of an HTTP proxy.
type request struct {
	host   string
	port   uint16
	tunnel bool
	// head is the request as the origin gets it, and length that of its body.
	head   head
	length int64
}

func parseRequest(h head) (request, error) {
	parts := strings.Split(h.line, " ")
	if len(parts) != 3 || parts[2] != "HTTP/1.1" && parts[2] != "HTTP/1.0" {
		return request{}, errors.New("not an HTTP/1 request")
	}
	method, target, version := parts[0], parts[1], parts[2]
	if method == "CONNECT" {
		host, portText, err := net.SplitHostPort(target)
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if err != nil || portErr != nil {
			return request{}, errors.New("CONNECT needs HOST:PORT")
		}
		return request{host: host, port: uint16(port), tunnel: true}, nil
	}

	// Only the authority is parsed: the origin gets the path byte for byte.
	scheme, rest, _ := strings.Cut(target, "://")
	end := strings.IndexAny(rest+"/", "/?")
	origin, err := url.Parse("//" + rest[:end])
	if err != nil || !strings.EqualFold(scheme, "http") {
		return request{}, errors.New("a proxy request needs an http:// URL; use CONNECT for anything else")
	}
	port, err := strconv.ParseUint(cmp.Or(origin.Port(), "80"), 10, 16)
	if err != nil {
		return request{}, errors.New("the URL's port is out of range")
	}
	h.line = method + " /" + strings.TrimPrefix(rest[end:], "/") + " " + version
	// A shared server picks the site by Host, so it must be the name that was judged.
	h.fields.Set("Host", origin.Host)
	upgrade := h.fields.Get("Upgrade") != ""
	h.endHop(upgrade)
	length, err := h.bodyLength()
	if upgrade {
		length = untilEOF
	}
	return request{host: origin.Hostname(), port: uint16(port), head: h, length: length}, err
}

// exchange forwards one request and its response. Both sides are told that the
// connection then closes, so the gateway need not understand bodies: whatever a
// client sends can only reach the server that was judged.
func (s *session) exchange(req request) {
	if err := req.head.write(s.server); err != nil {
		s.fail(statusBadGateway, err)
		return
	}
	sent := make(chan struct{})
	s.run(func(r *relay) bool {
		defer close(sent)
		var err error
		if req.length == untilEOF {
			// The end of such a request cannot be seen, so each burst may be its last.
			for err == nil {
				r.expectResponse()
				_, err = r.burst(s.server, s.client, untilEOF)
			}
		} else {
			err = r.copy(s.server, s.client, req.length)
		}
		if err == nil || err == errGone {
			// The wait for the response starts when the request is out.
			r.expectResponse()
			_, err = io.Copy(io.Discard, s.client.TCPConn)
			// A server learns from this that its client has given up.
			_ = s.server.CloseWrite()
			return err == nil
		}
		return err == io.EOF && s.server.CloseWrite() == nil
	}, func(r *relay) bool {
		if err := r.forwardResponseHead(); err != nil {
			s.fail(statusOf(err), fmt.Errorf("no response from %q: %w", s.target, err))
		} else if r.forward(s.client, s.server) {
			select {
			case <-sent:
			case <-time.After(lingerTime):
			}
		}
		return false
	})
}

// expectResponse ends the wait for a response head after the limit.
func (r *relay) expectResponse() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.answered {
		_ = r.server.SetReadDeadline(time.Now().Add(r.limits.ResponseHeader))
	}
}

// forwardResponseHead passes on any interim responses and the final head.
func (r *relay) forwardResponseHead() error {
	for {
		h, err := readHead(r.server.head)
		if err != nil {
			return err
		}
		_, status, _ := strings.Cut(h.line, " ")
		switching := strings.HasPrefix(status, "101")
		if strings.HasPrefix(status, "1") && !switching {
			if err := h.write(r.client); err != nil {
				return err
			}
			continue
		}
		r.mu.Lock()
		r.answered = true
		_ = r.server.SetReadDeadline(time.Time{})
		r.mu.Unlock()
		h.endHop(switching)
		return h.write(r.client)
	}
}

func statusOf(err error) string {
	if _, denied := errors.AsType[*denial](err); denied {
		return statusForbidden
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return statusGatewayTimeout
	}
	return statusBadGateway
}

// fail answers with an error of the gateway's own.
func (s *session) fail(status string, cause error) {
	body := failurePrefix + cause.Error() + "\n"
	_ = s.client.SetDeadline(time.Now().Add(lingerTime))
	_, _ = fmt.Fprintf(s.client, "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s", status, len(body), body)
	_ = s.client.CloseWrite()
	_, _ = io.Copy(io.Discard, s.client.TCPConn)
}
