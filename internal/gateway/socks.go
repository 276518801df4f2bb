package gateway

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"
	"syscall"
)

// Values from RFC 1928.
const (
	socksVersion = 5

	socksNoAuthentication = 0
	socksNoMethod         = 0xff

	socksConnect = 1

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksSucceeded       = 0
	socksNotAllowed      = 2
	socksHostUnreachable = 4
	socksRefused         = 5
	socksBadCommand      = 7
	socksBadAddress      = 8
)

func (s *session) serveSOCKS() {
	in := socksReader{from: s.client.head}
	in.bytes(1)
	if methods := in.counted(); !slices.Contains(methods, socksNoAuthentication) || in.err != nil {
		_, _ = s.client.Write([]byte{socksVersion, socksNoMethod})
		return
	}
	if _, err := s.client.Write([]byte{socksVersion, socksNoAuthentication}); err != nil {
		return
	}
	code := s.openSOCKS(&in)
	_, err := s.client.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0})
	if code == socksSucceeded && err == nil {
		s.tunnel()
	}
}

// openSOCKS acts on a request and returns the reply's code.
func (s *session) openSOCKS(in *socksReader) byte {
	request := in.bytes(4)
	var host string
	switch request[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(in.bytes(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(in.bytes(16))).String()
	case socksName:
		host = string(in.counted())
	default:
		return socksBadAddress
	}
	port := binary.BigEndian.Uint16(in.bytes(2))
	if in.err != nil || request[0] != socksVersion || request[1] != socksConnect {
		return socksBadCommand
	}
	err := s.open("socks-connect", host, port)
	if _, denied := errors.AsType[*denial](err); denied {
		return socksNotAllowed
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return socksRefused
	case err != nil:
		return socksHostUnreachable
	}
	return socksSucceeded
}

// socksReader yields zeros once a read has failed, so that err is checked once.
type socksReader struct {
	from *bufio.Reader
	err  error
}

func (r *socksReader) bytes(n int) []byte {
	data := make([]byte, n)
	if r.err == nil {
		_, r.err = io.ReadFull(r.from, data)
	}
	return data
}

func (r *socksReader) counted() []byte { return r.bytes(int(r.bytes(1)[0])) }
