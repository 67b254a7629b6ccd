package pull

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/evenpace/evenpace/internal/catalog"
	"github.com/evenpace/evenpace/internal/download"
	"github.com/evenpace/evenpace/internal/infer"
)

// pullFromRegistry speaks the protocol of Ollama's registry, always over HTTPS.
func (j *job) pullFromRegistry(ctx context.Context, name catalog.Name) (catalog.Model, error) {
	base := fmt.Sprintf("https://%s/v2/%s/%s", name.Host, name.Namespace, name.Model)
	registry := download.Origin{
		Say:     j.say,
		Header:  http.Header{"Accept": {"application/vnd.docker.distribution.manifest.v2+json"}},
		Refused: func(response *http.Response, _ []byte) error { return registryRefusal(name, response) },
	}
	data, _, err := j.document(ctx, registry, base+"/manifests/"+name.Tag)
	if err != nil {
		return catalog.Model{}, err
	}
	manifest, err := catalog.ParseManifest(data)
	if err != nil {
		return catalog.Model{}, infer.Errorf(infer.AsError(err).Kind, "model '%s' cannot be used: %v", name, err)
	}
	var files []file
	for _, layer := range manifest.Files() {
		sum := strings.ToLower(layer.Digest[len("sha256:"):])
		files = append(files, file{size: layer.Size, sum: sum, url: base + "/blobs/sha256:" + sum})
	}
	registry.Header = nil
	digests, err := j.fetchAll(ctx, registry, files, 0)
	if err != nil {
		return catalog.Model{}, err
	}
	// The small layers go into the model's record.
	j.spent = append(j.spent, digests...)
	j.say("verifying sha256 digest")
	j.say("writing manifest")
	return j.catalog.Import(name.String(), manifest)
}

func registryRefusal(name catalog.Name, response *http.Response) error {
	switch response.StatusCode {
	case http.StatusNotFound:
		advice := "check its name and tag"
		if name.Host == catalog.DefaultHost && name.Namespace != catalog.DefaultNamespace {
			advice += fmt.Sprintf("; a repository on Hugging Face is hf.co/%s/%s", name.Namespace, name.Model)
		}
		return unavailablef(infer.NotFound, "model '%s' not found at %s: %s", name, name.Host, advice)
	case http.StatusUnauthorized:
		return unavailablef(infer.Unsupported,
			"%s gives '%s' only to those signed in, and evenpace pulls public models: pull it with Ollama, whose store evenpace reads", name.Host, name)
	case http.StatusPreconditionFailed:
		return unavailablef(infer.Unsupported,
			"%s gives '%s' only to certain versions of Ollama: pull it with Ollama, or get a GGUF build from hf.co", name.Host, name)
	}
	return unavailablef(infer.Internal, "%s refuses '%s' with %s", name.Host, name, response.Status)
}
