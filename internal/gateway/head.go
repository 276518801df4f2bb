package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
)

// head is the first line and the fields of an HTTP/1 message.
type head struct {
	line   string
	fields textproto.MIMEHeader
}

func readHead(from *bufio.Reader) (head, error) {
	text := textproto.NewReader(from)
	line, err := text.ReadLine()
	if err != nil {
		return head{}, err
	}
	if strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' }) {
		return head{}, errors.New("not an HTTP/1 message")
	}
	fields, err := text.ReadMIMEHeader()
	// textproto keeps "Host : x" under a name of its own, but some servers read it as Host.
	maps.DeleteFunc(fields, func(name string, _ []string) bool { return strings.Contains(name, " ") })
	return head{line, fields}, err
}

// endHop drops the fields that were meant for the gateway, and says that the
// connection serves no further request.
func (h head) endHop(upgrade bool) {
	for _, name := range [...]string{"Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate"} {
		h.fields.Del(name)
	}
	if !upgrade {
		h.fields.Set("Connection", "close")
	}
}

// bodyLength returns the length of a request's body.
func (h head) bodyLength() (int64, error) {
	lengths, encoded := h.fields.Values("Content-Length"), len(h.fields.Values("Transfer-Encoding")) > 0
	switch {
	case len(lengths) == 0 && encoded:
		return untilEOF, nil
	case len(lengths) == 0:
		return 0, nil
	}
	length, err := strconv.ParseUint(lengths[0], 10, 63)
	if err != nil || len(lengths) > 1 || encoded {
		return 0, errors.New("the length of the request's body is unclear")
	}
	return int64(length), nil
}

func (h head) write(to io.Writer) error {
	var text bytes.Buffer
	text.WriteString(h.line + "\r\n")
	for _, name := range slices.Sorted(maps.Keys(h.fields)) {
		for _, value := range h.fields[name] {
			text.WriteString(name + ": " + value + "\r\n")
		}
	}
	text.WriteString("\r\n")
	_, err := text.WriteTo(to)
	return err
}
