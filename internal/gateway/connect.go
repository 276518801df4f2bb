package gateway

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"agentsuite-provider/internal/plan"
)

// maxAnswer bounds what is read of the gateway's answer to CONNECT.
const maxAnswer = 8 << 10

// Connect joins in and out to host:port until the server ends its stream, as
// ssh expects of a ProxyCommand. Address is the value of [AddressVariable].
// Where that is empty there is no gateway and the host is dialled directly, so
// one ssh configuration serves inside and outside a run.
func Connect(address, host, port string, in io.Reader, out io.Writer) error {
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("port %q is not a number from 0 to 65535", port)
	}
	if !(plan.Plan{}).Host(host, 0).Allowed {
		return fmt.Errorf("%q is not a host name or an IP address", host)
	}
	target := net.JoinHostPort(strings.Trim(host, "[]"), port)
	first := address
	if address == "" {
		first = target
	}
	conn, err := net.Dial("tcp", first)
	if err != nil {
		return err
	}
	server := newPeer(conn.(*net.TCPConn), maxAnswer)
	defer func() { _ = server.Close() }()
	if address != "" {
		if err := requestTunnel(server, target); err != nil {
			return err
		}
	}
	go func() {
		// A failure here also shows in the other direction, which reports it.
		_, _ = io.Copy(server.TCPConn, in)
		_ = server.CloseWrite()
	}()
	server.quota.N = untilEOF
	_, err = server.head.WriteTo(out)
	return err
}

func requestTunnel(gateway peer, target string) error {
	if _, err := fmt.Fprintf(gateway, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target); err != nil {
		return err
	}
	answer, err := readHead(gateway.head)
	if err != nil {
		return fmt.Errorf("the gateway did not answer: %w", err)
	}
	if strings.HasPrefix(answer.line, "HTTP/1.1 200 ") {
		return nil
	}
	cause, _ := gateway.head.ReadString('\n')
	return errors.New(strings.TrimSpace(strings.TrimPrefix(cause, failurePrefix)))
}
