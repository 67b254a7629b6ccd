package pull

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/evenpace/evenpace/internal/host/download"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// registry is one model at a server that speaks the protocol of Ollama's
// registry, always over HTTPS.
type registry struct {
	name   catalog.Name
	origin download.Origin
}

func (r registry) address(kind, id string) string {
	return fmt.Sprintf("https://%s/v2/%s/%s/%s/%s", r.name.Host, r.name.Namespace, r.name.Model, kind, id)
}

func (r registry) file(layer catalog.Layer) file {
	sum := strings.ToLower(layer.Digest[len("sha256:"):])
	return file{size: layer.Size, sum: sum, url: r.address("blobs", "sha256:"+sum)}
}

func (j *job) openRegistry(name catalog.Name) registry {
	return registry{name: name, origin: download.Origin{
		Say:     j.say,
		Refused: func(response *http.Response, _ []byte) error { return registryRefusal(name, response) },
	}}
}

func (j *job) pullFromRegistry(ctx context.Context, name catalog.Name) (catalog.Model, error) {
	r := j.openRegistry(name)
	manifest, err := j.fetchManifest(ctx, r)
	if err != nil {
		return catalog.Model{}, err
	}
	if err := j.checkManifest(ctx, r, manifest); err != nil {
		return catalog.Model{}, err
	}
	var files []file
	for _, layer := range manifest.Files() {
		files = append(files, r.file(layer))
	}
	j.warnOfFit(ctx, []file{r.file(manifest.Weights())}, func() (Offer, error) { return j.offerManifest(ctx, r, manifest) })
	digests, err := j.fetchAll(ctx, r.origin, files, 0)
	if err != nil {
		return catalog.Model{}, err
	}
	// The small layers go into the model's record.
	j.obsolete = append(j.obsolete, digests...)
	j.say("verifying sha256 digest")
	j.say("writing manifest")
	return j.catalog.Import(name.String(), manifest)
}

func (j *job) fetchManifest(ctx context.Context, r registry) (catalog.Manifest, error) {
	accepting := r.origin
	accepting.Header = http.Header{"Accept": {catalog.ManifestListType + ", " + catalog.ManifestType}}
	data, _, err := j.document(ctx, accepting, r.address("manifests", r.name.Tag))
	if err != nil {
		return catalog.Manifest{}, err
	}
	manifest, err := catalog.ChooseManifest(data, func(digest string) ([]byte, error) {
		build, _, err := j.document(ctx, r.origin, r.address("blobs", digest))
		return build, err
	})
	if err != nil && !errors.Is(err, ErrUnavailable) {
		err = infer.Errorf(infer.AsError(err).Kind, "model '%s' cannot be used: %v", r.name, err)
	}
	return manifest, err
}

// checkManifest says, before the weights are downloaded, what would go wrong with them.
func (j *job) checkManifest(ctx context.Context, r registry, manifest catalog.Manifest) error {
	var config catalog.ManifestConfig
	if manifest.Config.Digest != "" {
		data, err := j.fetchContent(ctx, r.origin, r.file(manifest.Config))
		if err != nil {
			return err
		}
		if err := json.Unmarshal(data, &config); err != nil {
			return fmt.Errorf("model '%s' cannot be used: its configuration is malformed: %w", r.name, err)
		}
	}
	// A build that Ollama converted for stock llama.cpp may keep its old family.
	if !manifest.ForStockEngine() {
		if err := j.checkLoadable(r.name, catalog.PreviewArchitecture(config.Architecture)); err != nil {
			return err
		}
	}
	preview, err := j.checkHeader(ctx, r.name, r.origin, r.file(manifest.Weights()))
	if err != nil || preview == nil {
		return err
	}
	var template []byte
	if layer := manifest.Template(); layer.Digest != "" {
		template, err = j.fetchContent(ctx, r.origin, r.file(layer))
		if err != nil {
			return err
		}
	}
	if preview.NeedsRenderer(config, string(template)) {
		j.say("warning: Ollama renders this model's chats with code of its own, and its file has no chat template: " +
			"pull a GGUF build from hf.co instead, or give it its publisher's template with `evenpace create --template`")
	}
	return nil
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
