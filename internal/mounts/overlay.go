package mounts

import (
	"strconv"
	"strings"
)

// Layers are the directories behind an overlay mount, as its mounter named them.
type Layers struct {
	Upper, Work string
	Lower       []string
}

// OverlayLayers reads an overlay mount's options.
func OverlayLayers(m *Mount) Layers {
	var layers Layers
	for option := range strings.SplitSeq(m.VFSOptions, ",") {
		key, value, _ := strings.Cut(option, "=")
		value = unescapeOctal(value)
		switch key {
		case "upperdir":
			layers.Upper = splitEscaped(value, 0)[0]
		case "workdir":
			layers.Work = splitEscaped(value, 0)[0]
		case "lowerdir":
			for _, dir := range splitEscaped(value, ':') {
				if dir != "" {
					layers.Lower = append(layers.Lower, dir)
				}
			}
		case "lowerdir+", "datadir+":
			layers.Lower = append(layers.Lower, value)
		}
	}
	return layers
}

// unescapeOctal undoes the kernel's \ooo escapes in a mount option.
func unescapeOctal(s string) string {
	var out []byte
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '\\' && i+3 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				c, i = byte(n), i+3
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// splitEscaped undoes overlayfs's own backslash escapes, and splits at separator.
func splitEscaped(s string, separator byte) []string {
	var parts []string
	var part []byte
	for i := 0; i < len(s); i++ {
		switch {
		case s[i] == '\\' && i+1 < len(s):
			i++
			part = append(part, s[i])
		case s[i] == separator:
			parts, part = append(parts, string(part)), nil
		default:
			part = append(part, s[i])
		}
	}
	return append(parts, string(part))
}
