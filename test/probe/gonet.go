package main

import (
	"net"
	"strings"
)

// These go through Go's own network stack, with its defaults and fallbacks.
func init() {
	// golisten ADDRESS starts a default listener, which tries MPTCP first.
	operations["golisten"] = func(a []string) (string, error) {
		listener, err := net.Listen("tcp", a[0])
		if err != nil {
			return "", err
		}
		return listener.Addr().String(), listener.Close()
	}
	// godial ADDRESS dials with MPTCP preferred.
	operations["godial"] = func(a []string) (string, error) {
		var dialer net.Dialer
		dialer.SetMultipathTCP(true)
		conn, err := dialer.Dial("tcp", a[0])
		if err != nil {
			return "", err
		}
		return "", conn.Close()
	}
	operations["interfaces"] = func([]string) (string, error) {
		links, err := net.Interfaces()
		var names []string
		for _, link := range links {
			names = append(names, link.Name)
		}
		return strings.Join(names, " "), err
	}
}
