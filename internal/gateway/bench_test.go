package gateway

import (
	"io"
	"net"
	"testing"

	"agentsuite-provider/internal/plan"
)

// eachRoute runs a benchmark directly and through a gateway, to compare within one run.
func eachRoute(b *testing.B, serve func(*net.TCPConn), measure func(b *testing.B, dial func() net.Conn)) {
	port := tcpServer(b, serve)
	f := start(b, allowing(b, plan.GatewayLimits{}))
	b.Run("direct", func(b *testing.B) {
		measure(b, func() net.Conn {
			conn, err := net.Dial("tcp", "127.0.0.1:"+port)
			must(b, err)
			return conn
		})
	})
	b.Run("gateway", func(b *testing.B) {
		measure(b, func() net.Conn {
			conn, err := net.Dial("tcp", f.Addr().String())
			must(b, err)
			must(b, requestTunnel(newPeer(conn.(*net.TCPConn), maxAnswer), "allowed.test:"+port))
			return conn
		})
	})
}

func roundTrip(b *testing.B, conn net.Conn) {
	one := []byte{0}
	_, err := conn.Write(one)
	must(b, err)
	_, err = conn.Read(one)
	must(b, err)
}

func BenchmarkThroughput(b *testing.B) {
	const block = 128 << 10
	eachRoute(b, func(conn *net.TCPConn) {
		var err error
		data := make([]byte, block)
		for _, err = conn.Read(data); err == nil; {
			_, err = conn.Write(data)
		}
	}, func(b *testing.B, dial func() net.Conn) {
		conn, data := dial(), make([]byte, block)
		roundTrip(b, conn)
		b.SetBytes(block)
		for b.Loop() {
			_, err := io.ReadFull(conn, data)
			must(b, err)
		}
		must(b, conn.Close())
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	eachRoute(b, echo, func(b *testing.B, dial func() net.Conn) {
		conn := dial()
		for b.Loop() {
			roundTrip(b, conn)
		}
		must(b, conn.Close())
	})
}

func BenchmarkFirstByte(b *testing.B) {
	eachRoute(b, echo, func(b *testing.B, dial func() net.Conn) {
		for b.Loop() {
			conn := dial()
			roundTrip(b, conn)
			must(b, conn.Close())
		}
	})
}
