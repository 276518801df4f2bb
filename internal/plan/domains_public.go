package plan

import "net/netip"

// The ranges are text, parsed on use, so that they cost a launch nothing.
var (
	nonPublicRanges = []string{
		"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16",
		"172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16",
		"198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/4", "240.0.0.0/4",
		"64:ff9b:1::/48", "100::/64", "100:0:0:1::/64", "2001::/23", "2001:db8::/32", "2002::/16",
		"3fff::/20", "5f00::/16", "fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8",
	}
	publicExceptions = []string{
		"192.0.0.9/32", "192.0.0.10/32",
		"2001:1::1/128", "2001:1::2/128", "2001:1::3/128", "2001:3::/32", "2001:4:112::/48", "2001:20::/27",
	}
	// These carry an IPv4 address in their last four bytes. So do :: and ::1,
	// which thereby fall into 0.0.0.0/8.
	embeddingRanges = []string{"::/96", "::ffff:0:0/96", "64:ff9b::/96"}
)

// Public reports whether addr lies outside the loopback, private, link-local
// and other special-purpose ranges.
func Public(addr netip.Addr) bool {
	if !addr.IsValid() || addr.Zone() != "" {
		return false
	}
	if inRanges(addr, embeddingRanges) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return !inRanges(addr, nonPublicRanges) || inRanges(addr, publicExceptions)
}

func inRanges(addr netip.Addr, ranges []string) bool {
	for _, text := range ranges {
		if netip.MustParsePrefix(text).Contains(addr) {
			return true
		}
	}
	return false
}
