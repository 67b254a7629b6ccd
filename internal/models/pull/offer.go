package pull

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Offer is a model that need not be in the store, described well enough to plan its memory.
type Offer struct {
	Model catalog.Model
	// Quantizations are those that its repository has, the smallest first and Model
	// among them. Only Hugging Face lists any.
	Quantizations []Quantization
	// Converted is true for safetensors, where Model is estimated from config.json.
	Converted bool
}

// Quantization is one build of a model. Its Model has the name that pulls it.
type Quantization struct {
	Model catalog.Model
	Tag   string
	Bits  int // as its name states them
}

// Offer describes what Pull would download, and fetches only its headers.
// progress may be nil.
func (p *Puller) Offer(ctx context.Context, text string, progress func(Event)) (Offer, error) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return Offer{}, err
	}
	j, done, err := p.start(progress)
	if err != nil {
		return Offer{}, err
	}
	defer done()
	if name.Host == catalog.HubHost {
		return j.offerFromHub(ctx, name)
	}
	r := j.openRegistry(name)
	manifest, err := j.fetchManifest(ctx, r)
	if err != nil {
		return Offer{}, err
	}
	return j.offerManifest(ctx, r, manifest)
}

func (j *job) offerFromHub(ctx context.Context, name catalog.Name) (Offer, error) {
	r, err := j.openRepository(ctx, name.Namespace+"/"+name.Model)
	if err != nil {
		return Offer{}, err
	}
	model, found, err := r.choose(name)
	switch {
	case err != nil:
		return Offer{}, err
	case found:
		return j.offerGGUF(ctx, name, r, model)
	}
	return j.offerSafetensors(ctx, name, r)
}

// offerGGUF reads one model's headers, and scales them to the repository's other quantizations.
func (j *job) offerGGUF(ctx context.Context, name catalog.Name, r repository, model file) (Offer, error) {
	shards, err := withShards(r.files, model)
	if err != nil {
		return Offer{}, err
	}
	preview, err := j.previewShards(ctx, name, r.origin, shards)
	if err != nil {
		return Offer{}, err
	}
	asked, err := j.planned(name.String(), preview, r.files, model)
	if err != nil {
		return Offer{}, err
	}
	offer := Offer{Model: asked}
	models := ggufModels(r.files)
	for _, other := range quantizationsOf(models, model) {
		otherShards, err := withShards(r.files, other)
		tag, named := tagOf(models, other)
		if err != nil || !named {
			continue // It cannot be pulled.
		}
		quant, bits := quantOf(other)
		q := Quantization{Model: asked, Tag: tag, Bits: bits}
		if other.path != model.path {
			name.Tag = tag
			scale := float64(totalSize(otherShards)) / float64(totalSize(shards))
			q.Model, err = j.planned(name.String(), preview.Requantized(quant, scale), r.files, other)
			if err != nil {
				return Offer{}, err
			}
		}
		offer.Quantizations = append(offer.Quantizations, q)
	}
	slices.SortStableFunc(offer.Quantizations, func(a, b Quantization) int { return cmp.Compare(a.Model.Size, b.Model.Size) })
	return offer, nil
}

// planned describes a model together with its shards and projector among files.
func (p *Puller) planned(name string, preview catalog.Preview, files []file, model file) (catalog.Model, error) {
	all, err := withCompanions(files, model)
	if err != nil {
		return catalog.Model{}, err
	}
	projector, _ := chooseProjector(files, model)
	return p.catalog.Planned(name, preview, totalSize(all), projector.path)
}

func (j *job) offerManifest(ctx context.Context, r registry, manifest catalog.Manifest) (Offer, error) {
	var shards []file
	for _, layer := range manifest.Shards() {
		shards = append(shards, r.file(layer))
	}
	preview, err := j.previewShards(ctx, r.name, r.origin, shards)
	if err != nil {
		return Offer{}, err
	}
	model, err := j.catalog.Planned(r.name.String(), preview, manifest.Size(), manifest.Projector().Digest)
	return Offer{Model: model}, err
}

// IsPath reports whether text stands for a file or a model's folder, and not for a name.
func IsPath(text string) bool { return looksLikePath(text) || holdsModel(text) }

// OfferLocal describes the model that `create` would make of a file or folder.
func (p *Puller) OfferLocal(path string) (Offer, error) {
	path = resolvePath(".", path)
	info, err := statPath(path)
	if err != nil {
		return Offer{}, err
	}
	if inFolder := listFolder(path); hasSafetensors(inFolder) {
		return p.offerFolder(path, inFolder)
	}
	files, err := localGGUF(path, info)
	if err != nil {
		return Offer{}, err
	}
	first := files[0].copies[0]
	if sizeOf(first) < 0 {
		return Offer{}, fmt.Errorf("%s is not a regular file", first)
	}
	shards, _ := withShards(files, files[0])
	preview, err := catalog.PreviewFile(first)
	if err == nil {
		err = preview.CheckWhole(len(shards))
	}
	if err != nil {
		return Offer{}, fmt.Errorf("%s: %w", first, err)
	}
	var projector string
	if len(files) > len(shards) {
		projector = files[len(shards)].copies[0]
	}
	model, err := p.catalog.Planned(path, preview, totalSize(files), projector)
	return Offer{Model: model}, err
}

// warnOfFit says what Puller.CheckFit has against a model that is about to be
// downloaded. Nothing that goes wrong here stops the pull.
func (j *job) warnOfFit(ctx context.Context, weights []file, describe func() (Offer, error)) {
	missing := slices.ContainsFunc(weights, func(f file) bool { return !j.stored(f) })
	if j.CheckFit == nil || !missing {
		return
	}
	offer, err := describe()
	if err != nil {
		return
	}
	if warning := j.CheckFit(ctx, offer); warning != "" {
		j.say("warning: " + warning)
	}
}

func totalSize(files []file) (size int64) {
	for _, f := range files {
		size += f.size
	}
	return size
}
