package suite

import (
	"cmp"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"agentsuite-provider/internal/policy"
)

const (
	rootManifest   = "agentsuite.json"
	schemaVersion  = "1.0.0-draft"
	suiteMediaType = "application/vnd.agentsuite.manifest.v1+json"
	agentMediaType = "application/vnd.agentsuite.agent.v1+json"
)

type header struct {
	SchemaVersion string `json:"schemaVersion"`
	MediaType     string `json:"mediaType"`
	Extensions    []struct {
		Name     string `json:"name"`
		Critical bool   `json:"critical"`
		Digest   string `json:"digest"`
	} `json:"extensions"`
}

// The manifests are closed: a member that we do not know could be a further
// restriction. Those held as raw values have no bearing on the policy.
type suiteManifest struct {
	Header header `json:",embed"`
	Agents []struct {
		ID        string    `json:"id"`
		Version   string    `json:"version"`
		Reference reference `json:",embed"`
	} `json:"agents"`
	Name                     jsontext.Value `json:"name"`
	ToolProviderCatalog      jsontext.Value `json:"toolProviderCatalog"`
	ToolProviderCompositions jsontext.Value `json:"toolProviderCompositions"`
	Compositions             jsontext.Value `json:"compositions"`
	BuildProfiles            jsontext.Value `json:"buildProfiles"`
	RuntimeProfiles          jsontext.Value `json:"runtimeProfiles"`
	Capabilities             jsontext.Value `json:"capabilities"`
}

type agentManifest struct {
	Header        header         `json:",embed"`
	ID            string         `json:"id"`
	Policy        *reference     `json:"policy"`
	Description   jsontext.Value `json:"description"`
	Instructions  jsontext.Value `json:"instructions"`
	Model         jsontext.Value `json:"model"`
	ToolProviders jsontext.Value `json:"toolProviders"`
	Invokes       jsontext.Value `json:"invokes"`
	Evals         jsontext.Value `json:"evals"`
}

type reference struct {
	Path       string `json:"path"`
	Descriptor struct {
		MediaType   string            `json:"mediaType"`
		Digest      string            `json:"digest"`
		Size        int64             `json:"size"`
		Annotations map[string]string `json:"annotations"`
	} `json:"descriptor"`
}

// decode fills manifest, of which h is a part.
func decode[T suiteManifest | agentManifest](data []byte, manifest *T, h *header, mediaType string) error {
	if err := policy.Unmarshal(data, manifest); err != nil {
		return err
	}
	for _, extension := range h.Extensions {
		if extension.Critical {
			return &policy.Error{Place: "extensions", Problem: fmt.Sprintf("the critical extension %.200q is not supported", extension.Name), Fix: "use an artifact without it"}
		}
	}
	return cmp.Or(want("schemaVersion", h.SchemaVersion, schemaVersion), want("mediaType", h.MediaType, mediaType))
}
