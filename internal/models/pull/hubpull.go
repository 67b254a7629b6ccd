package pull

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/host/download"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/convert"
)

// pullFromHub takes a repository's GGUF build where it has one, and otherwise
// converts its safetensors.
func (j *job) pullFromHub(ctx context.Context, name catalog.Name) (catalog.Model, error) {
	r, err := j.openRepository(ctx, name.Namespace+"/"+name.Model)
	if err != nil {
		return catalog.Model{}, err
	}
	model, found, err := r.choose(name)
	if err != nil {
		return catalog.Model{}, err
	}
	var spec catalog.Spec
	if found {
		spec, err = j.fetchGGUF(ctx, name, r, model)
	} else {
		files := slices.DeleteFunc(slices.Clone(r.files), func(f file) bool { return !convert.Wanted(f.path) })
		spec.Source = fingerprint(files, quantIn(name))
		if known, err := j.catalog.Get(name.String()); err == nil && spec.Source != "" && known.Source == spec.Source {
			return known, nil
		}
		spec.Files, err = j.fetchAndConvert(ctx, name, r, files)
	}
	if err != nil {
		return catalog.Model{}, err
	}
	j.say("writing manifest")
	return j.catalog.Create(name.String(), spec)
}

// choose finds the GGUF file that a name stands for. Where there is none and no
// error, the name stands for the repository's safetensors.
func (r repository) choose(name catalog.Name) (model file, found bool, err error) {
	models := ggufModels(r.files)
	model, found = chooseModel(models, name.Tag)
	switch {
	case found:
	case len(models) > 0 && (!hasSafetensors(r.files) || checkQuant(quantIn(name)) != nil):
		err = infer.Errorf(infer.NotFound, "model '%s' not found: the repository's tags are %s", name, tagsOf(models))
	case hasSafetensors(r.files):
	case slices.ContainsFunc(r.files, isDraftHead):
		err = infer.Errorf(infer.Unsupported,
			"hf.co/%s has only draft heads, which speed up another model and cannot answer alone: pull that model instead", r.id)
	default:
		err = infer.Errorf(infer.Unsupported, "hf.co/%s has neither GGUF nor safetensors weights\nGGUF builds of it: %s", r.id, ggufSearch(r.id))
	}
	return model, found, err
}

// quantIn returns the quantization that a name asks for, if any.
func quantIn(name catalog.Name) string {
	if strings.EqualFold(name.Tag, catalog.DefaultTag) {
		return ""
	}
	return name.Tag
}

func ggufSearch(id string) string {
	return "https://huggingface.co/models?library=gguf&other=base_model:quantized:" + id
}

// fingerprint identifies a conversion by its input, or is empty if it cannot.
func fingerprint(files []file, quant string) string {
	hash := sha256.New()
	fmt.Fprintln(hash, convert.Version, strings.ToLower(quant))
	for _, f := range files {
		if f.sum == "" {
			return ""
		}
		fmt.Fprintln(hash, f.path, f.sum)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (j *job) fetchGGUF(ctx context.Context, name catalog.Name, r repository, model file) (catalog.Spec, error) {
	files, err := withCompanions(r.files, model)
	if err != nil {
		return catalog.Spec{}, err
	}
	if _, err := j.checkHeader(ctx, name, r.origin, model); err != nil {
		return catalog.Spec{}, err
	}
	j.warnOfFit(ctx, files, func() (Offer, error) { return j.offerGGUF(ctx, name, r, model) })
	digests, err := j.fetchAll(ctx, r.origin, files, 0)
	if err != nil {
		return catalog.Spec{}, err
	}
	spec := catalog.Spec{Files: byPath(files, digests)}

	// A repository may carry defaults for Ollama, in files of these names.
	if f, ok := r.file("system"); ok {
		system, err := j.readFile(ctx, r, f)
		if err != nil {
			return catalog.Spec{}, err
		}
		spec.System = string(system)
	}
	if f, ok := r.file("params"); ok {
		parameters, err := j.readFile(ctx, r, f)
		if err != nil {
			return catalog.Spec{}, err
		}
		if json.Unmarshal(parameters, &spec.Parameters) != nil || spec.Check() != nil {
			spec.Parameters = nil
			j.say("warning: the repository's params file is malformed, and is left out")
		}
	}
	j.say("verifying sha256 digest")
	return spec, nil
}

func byPath(files []file, digests []string) map[string]string {
	all := map[string]string{}
	for i, f := range files {
		all[f.path] = digests[i]
	}
	return all
}

// maxSmallFile bounds what is read into memory, such as a tokenizer.
const maxSmallFile = 64 << 20

// readFile returns the content of one of a repository's small files.
func (j *job) readFile(ctx context.Context, r repository, f file) ([]byte, error) {
	if f.size > maxSmallFile {
		return nil, fmt.Errorf("%s in hf.co/%s is too large: %d bytes", f.path, r.id, f.size)
	}
	return j.fetchContent(ctx, r.origin, f)
}

// fetchContent returns what a file holds, which no model will need as a file.
func (j *job) fetchContent(ctx context.Context, from download.Origin, f file) ([]byte, error) {
	digest, err := j.fetch(ctx, from, f)
	if err != nil {
		return nil, err
	}
	j.obsolete = append(j.obsolete, digest)
	path, _, err := j.catalog.Blob(digest)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}
