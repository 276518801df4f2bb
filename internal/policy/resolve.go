package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Resolve applies a restriction: the union of denied paths, or the intersection
// of allowed endpoints. The result is sorted, and shares no memory with its inputs.
func Resolve(authored SuitePolicy, restriction AdministrativePolicy) (EffectivePolicy, error) {
	if err := authored.validate(); err != nil {
		return EffectivePolicy{}, err
	}
	if err := restriction.validate(authored.Version); err != nil {
		return EffectivePolicy{}, err
	}
	authored.DenyWritePaths = slices.Concat(authored.DenyWritePaths, restriction.DenyWritePaths)
	p := authored.normalized()
	if len(p.DenyWritePaths) > MaxEntries {
		err := tooMany(pathsField)
		err.Problem += " in the policy and its restriction together"
		return EffectivePolicy{}, err
	}
	if restriction.Network != nil {
		allowed := sortedSet(restriction.Network.EgressAllow, compareEndpoints)
		p.Network.EgressAllow = slices.DeleteFunc(p.Network.EgressAllow, func(e NetworkEndpoint) bool {
			_, found := slices.BinarySearchFunc(allowed, e, compareEndpoints)
			return !found
		})
	}
	return EffectivePolicy(p), nil
}

// normalized returns a copy of a valid policy, in canonical order without duplicates.
func (p SuitePolicy) normalized() SuitePolicy {
	p.RequiredCapabilities = slices.Clone(p.RequiredCapabilities)
	p.DenyWritePaths = sortedSet(p.DenyWritePaths, compareUTF16)
	if p.Network != nil {
		p.Network = &NetworkPolicy{sortedSet(p.Network.EgressAllow, compareEndpoints)}
	}
	return p
}

func sortedSet[T comparable](list []T, compare func(a, b T) int) []T {
	list = slices.Clone(list)
	slices.SortFunc(list, compare)
	return slices.Compact(list)
}

func compareEndpoints(a, b NetworkEndpoint) int {
	return cmp.Or(strings.Compare(a.Address, b.Address), cmp.Compare(a.Port, b.Port))
}

// compareUTF16 orders valid UTF-8 by UTF-16 code units. That is byte order,
// except that U+E000 to U+FFFF (first byte EE or EF) follow the surrogate
// pairs (first byte F0 to F4).
func compareUTF16(a, b string) int {
	const stride = 16
	for len(a) >= stride && len(b) >= stride && a[:stride] == b[:stride] {
		a, b = a[stride:], b[stride:]
	}
	rank := func(c byte) int {
		if c == 0xee || c == 0xef {
			return int(c) + 0x10
		}
		return int(c)
	}
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return cmp.Compare(rank(a[i]), rank(b[i]))
		}
	}
	return cmp.Compare(len(a), len(b))
}
