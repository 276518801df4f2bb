package plan

// DomainLayer is one policy's view of the hosts that the gateway may reach.
type DomainLayer struct {
	Source string
}
