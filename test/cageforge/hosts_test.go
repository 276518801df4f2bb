package cageforge_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"agentsuite-provider/test/harness"
)

// The test hosts are addresses on the loopback of the tests' own network
// namespace, which has no other interface. The first two count as public.
const (
	publicHost  = "192.0.0.9"
	secondHost  = "192.0.0.10"
	privateHost = "10.7.0.1"
)

// hosts is a DNS server, and web servers on every test host.
type hosts struct {
	// certificate is the servers' PEM file, and files the folder that they serve.
	certificate, files string

	mu sync.Mutex
	// queries counts the look-ups of each name, and visits the connections to each address.
	queries, visits map[string]int
}

func startHosts(t testing.TB) *hosts {
	dir := harness.Modes()[0].TempDir(t)
	h := &hosts{certificate: dir + "/ca.pem", files: dir}
	h.reset()
	writeFile(t, dir+"/hello", "hello")
	loopback, err := netlink.LinkByName("lo")
	harness.Check(t, err)
	config := &tls.Config{Certificates: []tls.Certificate{selfSigned(t, h.certificate)}}
	server := &http.Server{Handler: http.FileServer(http.Dir(dir)), ErrorLog: log.New(io.Discard, "", 0), ConnState: h.record}
	t.Cleanup(func() { _ = server.Close() })
	for _, host := range []string{publicHost, secondHost, privateHost} {
		harness.Check(t, netlink.AddrReplace(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(host).To4())}))
		plain, err := net.Listen("tcp4", host+":80")
		secure, tlsErr := tls.Listen("tcp4", host+":443", config)
		harness.Check(t, errors.Join(err, tlsErr))
		t.Cleanup(func() { _, _ = plain.Close(), secure.Close() })
		go func() { _ = server.Serve(plain) }()
		go func() { _ = server.Serve(secure) }()
	}

	packets, err := net.ListenPacket("udp4", "127.0.0.1:53")
	harness.Check(t, err)
	t.Cleanup(func() { _ = packets.Close() })
	go func() { _ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(h.answer)) }()
	replaceFile(t, "/etc/resolv.conf", "nameserver 127.0.0.1\n")
	return h
}

func (h *hosts) answer(w dns.ResponseWriter, query *dns.Msg) {
	h.mu.Lock()
	defer h.mu.Unlock()
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	reply.RecursionAvailable = true
	if name := strings.TrimSuffix(question.Name, "."); question.Qtype == dns.TypeA {
		h.queries[name]++
		addresses := []string{publicHost}
		switch {
		case name == "second.allowed.test":
			addresses = []string{secondHost}
		case name == "private.allowed.test", name == "changing.allowed.test" && h.queries[name] > 1:
			addresses = []string{privateHost}
		case name == "mixed.allowed.test":
			addresses = []string{publicHost, privateHost}
		}
		for _, address := range addresses {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(address)})
		}
	}
	_ = w.WriteMsg(reply)
}

func (h *hosts) record(conn net.Conn, state http.ConnState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state == http.StateNew {
		h.visits[conn.LocalAddr().(*net.TCPAddr).IP.String()]++
	}
}

// reset returns the counts so far and starts them again.
func (h *hosts) reset() (queries, visits map[string]int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	queries, visits = h.queries, h.visits
	h.queries, h.visits = map[string]int{}, map[string]int{}
	return queries, visits
}

// trust is the environment in which curl and git accept the servers.
func (h *hosts) trust() []string {
	return []string{"CURL_CA_BUNDLE=" + h.certificate, "GIT_SSL_CAINFO=" + h.certificate}
}

func selfSigned(t testing.TB, file string) tls.Certificate {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	harness.Check(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		DNSNames: []string{"*.allowed.test", "denied.test"}, IPAddresses: []net.IP{net.ParseIP(publicHost)},
	}
	template.Subject.CommonName = "test hosts"
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	harness.Check(t, err)
	writeFile(t, file, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}
