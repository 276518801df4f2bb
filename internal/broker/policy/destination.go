package policy

import (
	"errors"
	"path"
	"strconv"
	"strings"
)

// checkDestination refuses an entry that could match no connection.
func checkDestination(text string) error {
	if text == "*" {
		return nil
	}
	colon := strings.LastIndexByte(text, ':')
	if colon < 1 || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' }) {
		return errors.New("is not HOST:PORT in ASCII; write HOST:* for any port")
	}
	if _, err := path.Match(text, ""); err != nil {
		return errors.New("is a malformed pattern")
	}
	port := text[colon+1:]
	if _, err := strconv.ParseUint(port, 10, 16); !strings.ContainsAny(port, "*?[") && (err != nil || port[0] == '0') {
		return errors.New("needs a port from 1 to 65535, or a wildcard")
	}
	return nil
}
