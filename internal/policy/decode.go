package policy

import (
	"strconv"
	"strings"
)

// DecodeSuitePolicy decodes and validates a policy of either version. It keeps
// the author's order and duplicates.
func DecodeSuitePolicy(data []byte) (SuitePolicy, error) {
	p, err := decodeSuitePolicy(data)
	return p, err.orNil()
}

func decodeSuitePolicy(data []byte) (SuitePolicy, *Error) {
	p, err := readPolicy(data, []string{"version", pathsField, "network", "requiredCapabilities"})
	if err == nil {
		err = p.validate()
	}
	if err != nil {
		return SuitePolicy{}, err
	}
	return p, nil
}

// DecodeAdministrativePolicy decodes a restriction on a version 1 policy.
func DecodeAdministrativePolicy(data []byte) (AdministrativePolicy, error) {
	return DecodeAdministrativePolicyForVersion(data, SchemaVersion)
}

// DecodeAdministrativePolicyForVersion decodes a restriction on a policy of that version.
func DecodeAdministrativePolicyForVersion(data []byte, version string) (AdministrativePolicy, error) {
	p, err := readPolicy(data, []string{pathsField, "network"})
	restriction := AdministrativePolicy{p.DenyWritePaths, p.Network}
	if err == nil {
		err = restriction.validate(version)
	}
	if err != nil {
		return AdministrativePolicy{}, err
	}
	return restriction, nil
}

func readPolicy(data []byte, keys []string) (SuitePolicy, *Error) {
	var p SuitePolicy
	err := readDocument(data, MaxPolicyBytes, keys, func(r *reader, key string) {
		switch key {
		case "version":
			p.Version = r.text()
		case pathsField:
			p.DenyWritePaths = readList(r, key, (*reader).text)
		case "requiredCapabilities":
			p.RequiredCapabilities = readList(r, key, (*reader).text)
		case "network":
			p.Network = &NetworkPolicy{}
			r.object([]string{"egressAllow"}, func(string) {
				p.Network.EgressAllow = readList(r, endpointsField, (*reader).endpoint)
			})
		}
	})
	return p, err
}

func (r *reader) endpoint() NetworkEndpoint {
	var e NetworkEndpoint
	keys := []string{"address", "protocol", "port"}
	var seen [3]bool
	r.object(keys, func(key string) {
		switch key {
		case "address":
			e.Address, seen[0] = r.text(), true
		case "protocol":
			e.Protocol, seen[1] = r.text(), true
		case "port":
			e.Port, seen[2] = r.port(), true
		}
	})
	for i, key := range keys {
		if !seen[i] {
			r.fail("the required field "+quote(key)+" is missing", `write {"address": "192.0.2.10", "protocol": "TCP", "port": 443}`)
		}
	}
	return e
}

func (r *reader) port() int {
	token, ok := r.next('0')
	if !ok {
		return 0
	}
	port := exactPort(token.String())
	if port == 0 {
		r.fail(quote(token.String())+" is not a port", portFix)
	}
	return port
}

// exactPort returns the port that a JSON number equals exactly, or 0. It works
// on the digits: a float rounds, and a big number takes for ever on 1e1000000000.
func exactPort(number string) int {
	var exponent int64
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		var err error
		if exponent, err = strconv.ParseInt(number[i+1:], 10, 32); err != nil {
			return 0
		}
		number = number[:i]
	}
	whole, fraction, _ := strings.Cut(number, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	exponent += int64(len(whole) - len(digits))
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || exponent < 0 || exponent > 4 {
		return 0
	}
	for range exponent {
		port *= 10
	}
	if port > 65535 {
		return 0
	}
	return int(port)
}
