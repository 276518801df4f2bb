package policy

import (
	"fmt"
	"net/netip"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	pathsField     = "denyWritePaths"
	endpointsField = "network.egressAllow"
	versionFix     = `write "` + SchemaVersion + `" for denyWritePaths or "` + SchemaVersionV2 + `" for network`
	portFix        = "write one whole number from 1 to 65535"
)

// Validate reports the first way in which p breaks the contract.
func (p SuitePolicy) Validate() error { return p.validate().orNil() }

// Validate reports the first way in which p breaks the contract.
func (p EffectivePolicy) Validate() error { return SuitePolicy(p).Validate() }

// Validate checks a restriction by itself, for whichever version its field belongs to.
func (a AdministrativePolicy) Validate() error {
	if a.Network != nil {
		return a.validate(SchemaVersionV2).orNil()
	}
	return a.validate(SchemaVersion).orNil()
}

func (p SuitePolicy) validate() *Error {
	if err := (AdministrativePolicy{p.DenyWritePaths, p.Network}).validate(p.Version); err != nil {
		return err
	}
	capability := FilesystemDenyWrite
	switch {
	case p.Version == SchemaVersionV2:
		capability = NetworkEgressAllow
		if p.Network == nil {
			return missing("network", `write {"egressAllow": []} to deny everything`)
		}
	case p.DenyWritePaths == nil:
		return missing(pathsField, "list the paths to protect")
	case len(p.DenyWritePaths) == 0:
		return &Error{Place: pathsField, Problem: "the list is empty", Fix: "list at least one path"}
	}
	if len(p.RequiredCapabilities) == 1 && p.RequiredCapabilities[0] == capability {
		return nil
	}
	fix := `write exactly ["` + capability + `"]`
	if p.RequiredCapabilities == nil {
		return missing("requiredCapabilities", fix)
	}
	return &Error{Place: "requiredCapabilities", Problem: "not what " + p.Version + " requires", Fix: fix}
}

// validate checks the lists, which obey the same rules in every kind of document.
func (a AdministrativePolicy) validate(version string) *Error {
	const fix = "files and network go in two documents, one of each version"
	switch {
	case version == "":
		return missing("version", versionFix)
	case version != SchemaVersion && version != SchemaVersionV2:
		return unknownVersion(version)
	case version == SchemaVersion && a.Network != nil:
		return &Error{Place: "network", Problem: "not a field of " + version, Fix: fix}
	case version == SchemaVersionV2 && a.DenyWritePaths != nil:
		return &Error{Place: pathsField, Problem: "not a field of " + version, Fix: fix}
	case a.Network == nil:
		return validateList(pathsField, a.DenyWritePaths, validatePath)
	case a.Network.EgressAllow == nil:
		return missing(endpointsField, "list the allowed endpoints, or write [] to deny everything")
	}
	return validateList(endpointsField, a.Network.EgressAllow, NetworkEndpoint.validate)
}

func unknownVersion(version string) *Error {
	return &Error{Place: "version", Problem: "unsupported version " + quote(version), Fix: versionFix}
}

func validateList[T any](field string, list []T, validate func(T) *Error) *Error {
	if len(list) > MaxEntries {
		return tooMany(field)
	}
	for i, entry := range list {
		if err := validate(entry); err != nil {
			return err.within(fmt.Sprintf("%s[%d]", field, i))
		}
	}
	return nil
}

func validatePath(name string) *Error {
	var problem, fix string
	switch clean := path.Clean(name); {
	case !utf8.ValidString(name):
		problem, fix = "is not valid UTF-8", "deny the directory above it"
	case strings.IndexByte(name, 0) >= 0:
		problem, fix = "holds a NUL", "remove it"
	case !path.IsAbs(name):
		problem, fix = "is not an absolute path", "write the whole path from /, without ~ or variables"
	case clean == "/":
		problem, fix = "is the root directory, which cannot be denied", "list the directories beneath it"
	case name == clean+"/":
		problem, fix = "has a trailing slash", "write "+quote(clean)
	case name != clean:
		problem, fix = `is not a clean path: it has an empty, "." or ".." part`, "write "+quote(clean)
	default:
		return nil
	}
	return &Error{Problem: quote(name) + " " + problem, Fix: fix}
}

// Validate checks one entry of egressAllow.
func (e NetworkEndpoint) Validate() error { return e.validate().orNil() }

func (e NetworkEndpoint) validate() *Error {
	if address, err := netip.ParseAddr(e.Address); err != nil || !address.Is4() {
		return badAddress(e.Address)
	}
	if e.Protocol != ProtocolTCP {
		problem := " is not supported"
		if strings.EqualFold(e.Protocol, ProtocolTCP) {
			problem = " is not in upper case"
		}
		return &Error{Place: "protocol", Problem: quote(e.Protocol) + problem, Fix: `write "TCP", the only protocol`}
	}
	if e.Port < 1 || e.Port > 65535 {
		return &Error{Place: "port", Problem: fmt.Sprintf("%d is not a port", e.Port), Fix: portFix}
	}
	return nil
}

// badAddress guesses what the author meant.
func badAddress(address string) *Error {
	const one = `one dotted-decimal IPv4 address, such as "192.0.2.10"`
	problem, fix := "is not an IPv4 address", "write "+one+", with no spaces or leading zeros"
	switch {
	case strings.Contains(address, "://"):
		problem, fix = "is a URL", "write its host as "+one
	case strings.Contains(address, "/"):
		problem, fix = "is a CIDR range", "list each endpoint with "+one
	case strings.Count(address, ":") > 1:
		problem, fix = "is an IPv6 address", "write "+one
	case strings.ContainsFunc(address, unicode.IsLetter):
		problem, fix = "is a host name", "look it up and write "+one
	case strings.Contains(address, ":"):
		problem, fix = "includes a port", `write the address alone, and the port in "port"`
	case strings.ContainsAny(address, "-*"):
		problem, fix = "is a range or a wildcard", "list each endpoint with "+one
	}
	return &Error{Place: "address", Problem: quote(address) + " " + problem, Fix: fix}
}

// AddrPort returns the destination of a valid endpoint.
func (e NetworkEndpoint) AddrPort() netip.AddrPort {
	address, _ := netip.ParseAddr(e.Address)
	return netip.AddrPortFrom(address, uint16(e.Port))
}
