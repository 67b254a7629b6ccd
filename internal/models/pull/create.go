package pull

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Create is Catalog.Create, after pulling spec.From if it is missing, or
// converting spec.Files if they are safetensors. It never reads a local path.
// quant is for that conversion, and may be empty.
func (p *Puller) Create(ctx context.Context, name string, spec catalog.Spec, quant string, progress func(Event)) (catalog.Model, error) {
	if err := p.checkCreate(name, spec, quant); err != nil {
		return catalog.Model{}, err
	}
	return p.run(ctx, progress, func(j *job) (model catalog.Model, err error) {
		if slices.ContainsFunc(slices.Collect(maps.Keys(spec.Files)), isSafetensors) {
			spec.Files, err = j.convertBlobs(ctx, spec.Files, quant)
		} else if quant != "" {
			err = errQuantized
		}
		if err != nil {
			return catalog.Model{}, err
		}
		return j.create(ctx, name, spec)
	})
}

var errQuantized = infer.Errorf(infer.Unsupported,
	"only safetensors can be quantized: pull a GGUF build with that quantization, or make one with llama.cpp's llama-quantize")

func (p *Puller) checkCreate(name string, spec catalog.Spec, quant string) error {
	if _, err := p.catalog.Writable(name); err != nil {
		return err
	}
	if err := checkQuant(quant); err != nil {
		return err
	}
	return spec.Check()
}

func (j *job) create(ctx context.Context, name string, spec catalog.Spec) (catalog.Model, error) {
	if spec.From != "" {
		_, err := j.catalog.Get(spec.From)
		parent, nameErr := catalog.ParseName(spec.From)
		if err != nil && infer.AsError(err).Kind == infer.NotFound && nameErr == nil && !looksLikePath(spec.From) {
			_, err = j.pull(ctx, parent)
		}
		if err != nil {
			return catalog.Model{}, err
		}
	}
	j.say("writing manifest")
	return j.catalog.Create(name, spec)
}

// CreateLocal creates a model from a Modelfile, whose paths start at dir. It
// reads this machine's files, so it is for the command line only.
func (p *Puller) CreateLocal(ctx context.Context, name string, modelfile catalog.Modelfile, dir, quant string, progress func(Event)) (catalog.Model, error) {
	spec := modelfile.Spec
	if err := p.checkCreate(name, spec, quant); err != nil {
		return catalog.Model{}, err
	}
	_ = p.catalog.Sweep() // If the store can't be changed, the next step says so.
	return p.run(ctx, progress, func(j *job) (catalog.Model, error) {
		spec.Files = map[string]string{}
		spec.Adapters = map[string]string{}
		for _, adapter := range modelfile.Adapters {
			path := resolvePath(dir, adapter)
			if info, err := os.Stat(path); err == nil && info.IsDir() || isSafetensors(path) {
				return catalog.Model{}, fmt.Errorf("%s: an adapter must be a GGUF file; make one with llama.cpp's convert_lora_to_gguf.py", path)
			}
			if err := j.addPath(ctx, spec.Adapters, path, ""); err != nil {
				return catalog.Model{}, err
			}
		}
		for _, from := range modelfile.From {
			var err error
			switch path := resolvePath(dir, from); {
			case looksLikePath(from) || holdsModel(path):
				err = j.addPath(ctx, spec.Files, path, quant)
			case quant != "":
				err = errQuantized
			case spec.From != "":
				err = fmt.Errorf("a model can build on only one other, not on both %s and %s", spec.From, from)
			default:
				spec.From = from
			}
			if err != nil {
				return catalog.Model{}, err
			}
		}
		return j.create(ctx, name, spec)
	})
}

// looksLikePath keeps a mistyped path from being looked for in a registry.
func looksLikePath(text string) bool {
	name, err := catalog.ParseName(text)
	return err != nil || name.Host != catalog.HubHost && (isGGUF(text) || isSafetensors(text))
}

// holdsModel tells a file or a model's folder from a folder that only shares
// its name with a model.
func holdsModel(path string) bool {
	files := listFolder(path)
	return sizeOf(path) >= 0 || hasSafetensors(files) || len(ggufModels(files)) > 0
}

func resolvePath(dir, path string) string {
	if home, err := os.UserHomeDir(); err == nil && (strings.HasPrefix(path, "~/") || strings.HasPrefix(path, `~\`)) {
		return filepath.Join(home, path[2:])
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// addPath stores the GGUF files that a path stands for, and adds them to digests.
func (j *job) addPath(ctx context.Context, digests map[string]string, path, quant string) error {
	info, err := statPath(path)
	if err != nil {
		return err
	}
	if hasSafetensors(listFolder(path)) {
		converted, err := j.convertFolder(ctx, path, quant)
		maps.Copy(digests, converted)
		return err
	}
	if quant != "" {
		return errQuantized
	}
	files, err := localGGUF(path, info)
	if err != nil {
		return err
	}
	for _, f := range files {
		digests[f.copies[0]], err = j.addFile(ctx, f)
		if err != nil {
			return fmt.Errorf("%s: %w", f.copies[0], err)
		}
	}
	return nil
}

func statPath(path string) (os.FileInfo, error) {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no file or folder %s", path)
	}
	return info, err
}

// localGGUF returns the shards of the model at path and, from a folder, its projector.
func localGGUF(path string, info os.FileInfo) ([]file, error) {
	if !info.IsDir() {
		named := file{path: filepath.Base(path), size: info.Size(), copies: []string{path}}
		if shardPattern.MatchString(path) {
			return withShards(listFolder(filepath.Dir(path)), named)
		}
		return []file{named}, nil
	}
	inFolder := listFolder(path)
	models := ggufModels(inFolder)
	if len(models) == 0 {
		return nil, fmt.Errorf("%s holds neither GGUF nor safetensors weights", path)
	} else if len(models) > 1 {
		return nil, fmt.Errorf("%s holds %d models (%s): name the file of one", path, len(models), tagsOf(models))
	}
	return withCompanions(inFolder, models[0])
}

// addFile copies, and never links: the user may go on to change the file.
func (j *job) addFile(ctx context.Context, f file) (digest string, err error) {
	path := f.copies[0]
	// A printed Modelfile names the blobs themselves.
	if stored, _, err := j.catalog.Blob(f.path); err == nil && stored == path {
		return f.path, nil
	}
	if sizeOf(path) < 0 {
		return "", errors.New("not a regular file")
	}
	if err := catalog.CheckGGUF(path); err != nil {
		return "", err
	}
	digest, err = j.copyIn(ctx, f, path, "copying")
	if err == nil {
		j.obsolete = append(j.obsolete, digest)
	}
	return digest, err
}
