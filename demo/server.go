package main

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
)

// A server listens on loopback and notes whether anything ever connected.
type server struct {
	*httptest.Server
	reached atomic.Bool
}

func newServer() *server {
	s := &server{Server: httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "hello from "+r.Host+"\n")
	}))}
	s.Config.ConnState = func(net.Conn, http.ConnState) { s.reached.Store(true) }
	s.Start()
	return s
}

func (s *server) address() netip.AddrPort {
	return netip.MustParseAddrPort(s.Listener.Addr().String())
}
