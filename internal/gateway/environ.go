package gateway

import (
	"slices"
	"strings"
)

// AddressVariable holds the gateway's IP:PORT inside a run.
const AddressVariable = "AGENTSUITE_GATEWAY"

// curl reads only the lower-case http_proxy, and some programs only upper case.
// ALL_PROXY is an HTTP URL too: Python's httpx fails at start-up on a SOCKS one
// unless an extra package is installed.
var (
	proxyVariables = []string{
		"http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY",
		"npm_config_proxy", "npm_config_https_proxy", "PIP_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY",
	}
	bypassVariables = []string{"no_proxy", "NO_PROXY", "npm_config_noproxy"}
)

// Environ returns env with its proxy settings replaced by the gateway's.
func (g *Gateway) Environ(env []string) []string {
	address := g.Addr().String()
	// Node ignores the proxy variables unless it is told to read them.
	own := []string{AddressVariable + "=" + address, "NODE_USE_ENV_PROXY=1"}
	for _, name := range proxyVariables {
		own = append(own, name+"=http://"+address)
	}
	replaced := slices.Concat(proxyVariables, bypassVariables, []string{AddressVariable, "NODE_USE_ENV_PROXY"})
	if g.plan.Exceptions.OwnListeners {
		for _, name := range bypassVariables {
			own = append(own, name+"=localhost,127.0.0.1,::1")
		}
	}
	kept := slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.ContainsFunc(replaced, func(r string) bool { return strings.EqualFold(r, name) })
	})
	return append(kept, own...)
}
