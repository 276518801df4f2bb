package load

import (
	"errors"
	"fmt"

	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/policy"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/suite"
)

// Document is one verified AgentSuite policy.
type Document struct {
	Source  string
	Policy  policy.EffectivePolicy
	Payload policy.ProviderPayload
}

// Documents returns the AgentSuite policies among the options. It judges them
// by the contract alone, not against this host.
func Documents(files *callerfile.Table, o Options) ([]Document, error) {
	authored := len(o.Policies)
	if o.Suite != "" {
		authored++
	}
	switch {
	case (o.Suite == "") != (o.Agent == ""):
		return nil, usage("--suite and --agent go together", "give both")
	case o.Admin != "" && authored != 1:
		return nil, usage("--admin needs exactly one --policy (or --suite) to restrict", "compile each policy with its own restriction, and pass the payloads")
	}
	var documents []Document
	for _, name := range o.Payloads {
		d, err := readPayload(files, name)
		if err != nil {
			return documents, err
		}
		documents = append(documents, d)
	}
	for _, name := range o.Policies {
		p, err := decodeFile(files, name, policy.MaxPolicyBytes, policy.DecodeSuitePolicy)
		if err == nil {
			documents, err = appendResolved(documents, files, name, p, o.Admin)
		}
		if err != nil {
			return documents, err
		}
	}
	if o.Suite != "" {
		name, p, err := suite.Policy(files, o.Suite, o.Agent)
		if err != nil {
			return documents, invalid(name, err)
		}
		if documents, err = appendResolved(documents, files, name, p, o.Admin); err != nil {
			return documents, err
		}
	}
	documents, err := appendShortFlags(documents, o)
	if err != nil {
		return documents, err
	}
	return documents, expect(documents, o.ExpectDigests)
}

// Payload returns the payload of the one policy that the options name.
func Payload(o Options) (policy.ProviderPayload, error) {
	switch documents, err := Documents(new(callerfile.Table), o); {
	case err != nil:
		return policy.ProviderPayload{}, err
	case len(documents) == 0:
		return policy.ProviderPayload{}, errNoPolicy()
	case len(documents) > 1:
		return policy.ProviderPayload{}, usage(fmt.Sprintf("a payload holds one policy of one version, but %d were given", len(documents)),
			"compile files and network separately, and give run both payloads")
	default:
		return documents[0].Payload, nil
	}
}

func readPayload(files *callerfile.Table, name string) (Document, error) {
	payload, err := decodeFile(files, name, policy.MaxPayloadBytes, policy.DecodePayload)
	if err != nil {
		return Document{}, err
	}
	effective, err := policy.VerifyPayload(payload)
	if err != nil {
		return Document{}, invalid(name, err)
	}
	return Document{name, effective, payload}, nil
}

// appendResolved adds an authored policy, under the restriction in the file admin if there is one.
func appendResolved(documents []Document, files *callerfile.Table, source string, authored policy.SuitePolicy, admin string) ([]Document, error) {
	var restriction policy.AdministrativePolicy
	var err error
	if admin != "" {
		restriction, err = decodeFile(files, admin, policy.MaxPolicyBytes, func(data []byte) (policy.AdministrativePolicy, error) {
			return policy.DecodeAdministrativePolicyForVersion(data, authored.Version)
		})
		if err != nil {
			return documents, err
		}
		source += " with " + admin
	}
	d := Document{Source: source}
	if d.Policy, err = policy.Resolve(authored, restriction); err == nil {
		d.Payload, err = d.Policy.Payload()
	}
	if err != nil {
		return documents, invalid(source, err)
	}
	return append(documents, d), nil
}

func readFile(files *callerfile.Table, name string, limit int) ([]byte, error) {
	data, err := files.Read(name, limit)
	if err != nil {
		return nil, refusal.New(refusal.InvalidPolicy, fmt.Sprintf("cannot read %s: %v", name, err), "check the name and the file")
	}
	return data, nil
}

func decodeFile[T any](files *callerfile.Table, name string, limit int, decode func([]byte) (T, error)) (document T, err error) {
	data, err := readFile(files, name, limit)
	if err != nil {
		return document, err
	}
	if document, err = decode(data); err != nil {
		return document, invalid(name, err)
	}
	return document, nil
}

// invalid returns a fault in a document as a refusal that names its source.
func invalid(source string, err error) error {
	r := refusal.New(refusal.InvalidPolicy, source+": "+err.Error(), "")
	if fault, ok := errors.AsType[*policy.Error](err); ok {
		r.Cause, r.Remedy = source+": "+fault.Cause(), fault.Fix
		if fault.Tampered {
			r.Code = refusal.DigestMismatch
		}
	}
	if r.Remedy == "" {
		r.Remedy = "correct the file"
	}
	return r
}
