package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// The media types of one model's manifest, and of a list of its builds.
const (
	ManifestType     = "application/vnd.docker.distribution.manifest.v2+json"
	ManifestListType = "application/vnd.ollama.manifest.list.v2+json"
)

// Ollama labels each build with the runner that it is for.
const (
	runnerStock = "llamacpp"
	// runnerLegacy is for a GGUF file that may need Ollama's patches. It is also
	// the label of files that nobody examined, so only the header can tell.
	runnerLegacy = "ggml"
	runnerMLX    = "mlx"
)

var errMLX = infer.Errorf(infer.Unsupported, "its weights are for MLX, which llama.cpp cannot load: "+getGGUF)

const getGGUF = "get a GGUF build of it, as in `evenpace pull hf.co/OWNER/REPOSITORY-GGUF`"

// listedBuild is an item of a manifest list: the digest of a manifest, or a whole one.
type listedBuild struct {
	mediaType string
	runner    string
	digest    string
	text      []byte
}

func (b *listedBuild) UnmarshalJSON(data []byte) error {
	var fields struct {
		MediaType, Runner, Digest string
		Layers                    []json.RawMessage
	}
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	*b = listedBuild{mediaType: fields.MediaType, runner: runnerName(fields.Runner), digest: fields.Digest}
	if len(fields.Layers) > 0 {
		b.text = slices.Clone(data)
	}
	return nil
}

func runnerName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// ChooseManifest is ParseManifest for what may also be a manifest list, of which
// it takes the build that suits llama.cpp best. read returns the manifest with a
// digest, or fs.ErrNotExist to pass that build over.
func ChooseManifest(data []byte, read func(digest string) ([]byte, error)) (Manifest, error) {
	var list struct {
		MediaType string
		Manifests []listedBuild
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return Manifest{}, fmt.Errorf("its manifest is malformed: %w", err)
	}
	if list.MediaType != ManifestListType {
		return ParseManifest(data)
	}
	for _, runner := range []string{runnerStock, runnerLegacy} {
		for _, build := range list.Manifests {
			isManifest := build.mediaType == "" || build.mediaType == ManifestType
			if build.runner != runner || !isManifest {
				continue
			}
			manifest, err := build.manifest(read)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			manifest.Runner = cmp.Or(manifest.Runner, runner)
			return manifest, err
		}
	}
	return Manifest{}, noUsableBuild(list.Manifests)
}

func (b listedBuild) manifest(read func(digest string) ([]byte, error)) (Manifest, error) {
	if b.text != nil {
		return ParseManifest(b.text)
	}
	if CheckDigest(b.digest) != nil {
		return Manifest{}, fmt.Errorf("its manifest list has a build with digest %.100q", b.digest)
	}
	digest := canonical(b.digest)
	text, err := read(digest)
	if err != nil {
		return Manifest{}, err
	}
	if "sha256:"+hashOf(text) != digest {
		return Manifest{}, fmt.Errorf("its manifest %s does not match its checksum: pull it again", blobName(digest))
	}
	return ParseManifest(text)
}

func noUsableBuild(builds []listedBuild) error {
	var runners []string
	for _, build := range builds {
		runners = append(runners, build.runner)
	}
	switch {
	case slices.Contains(runners, runnerStock), slices.Contains(runners, runnerLegacy):
		// NotFound, so that `run` pulls it.
		return infer.Errorf(infer.NotFound,
			"it has a GGUF build, which is not here (on a Mac, Ollama takes the MLX one): get that with `evenpace pull`")
	case slices.Contains(runners, runnerMLX):
		return errMLX
	}
	return infer.Errorf(infer.Unsupported, "it has builds only for the runners %.200q, and none for llama.cpp: %s", runners, getGGUF)
}
