package pull

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/convert"
)

// conversions are what safetensors can become, the smallest first.
var conversions = []Quantization{{Tag: "Q8_0", Bits: 8}, {Tag: "F16", Bits: 16}, {Tag: "F32", Bits: 32}}

// offerSafetensors estimates a repository's conversions from its config.json.
func (j *job) offerSafetensors(ctx context.Context, name catalog.Name, r repository) (Offer, error) {
	quant := quantIn(name)
	if err := checkQuant(quant); err != nil {
		return Offer{}, r.cannotConvert(err)
	}
	f, ok := r.file("config.json")
	if !ok {
		return Offer{}, r.cannotConvert("cannot convert a model that has no config.json")
	}
	config, err := j.readFile(ctx, r, f)
	if err != nil {
		return Offer{}, err
	}
	shape, err := shapeOf(config, r.files)
	if err != nil {
		return Offer{}, r.cannotConvert(err)
	}
	quant = cmp.Or(quant, defaultQuant(shape))
	offer := Offer{Converted: true}
	for _, q := range conversions {
		asked := strings.EqualFold(q.Tag, quant)
		tagged := name
		if !asked {
			tagged.Tag = q.Tag
		}
		q.Model, err = j.converted(tagged.String(), shape, q.Tag)
		if err != nil {
			return Offer{}, err
		}
		if asked {
			offer.Model = q.Model
		}
		offer.Quantizations = append(offer.Quantizations, q)
	}
	return offer, nil
}

func (p *Puller) offerFolder(dir string, files []file) (Offer, error) {
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil {
		return Offer{}, fmt.Errorf("safetensors are judged by their config.json: %w", err)
	}
	shape, err := shapeOf(config, files)
	if err != nil {
		return Offer{}, fmt.Errorf("%s: %w", dir, err)
	}
	model, err := p.converted(dir, shape, defaultQuant(shape))
	return Offer{Model: model, Converted: true}, err
}

// shapeOf also knows an embedding model by the pooling that comes with it.
func shapeOf(config []byte, files []file) (convert.Shape, error) {
	shape, err := convert.ShapeOf(config)
	if slices.ContainsFunc(files, func(f file) bool { return strings.HasSuffix(f.path, "_Pooling/config.json") }) {
		shape.Embeds = true
	}
	return shape, err
}

func defaultQuant(shape convert.Shape) string {
	if shape.Embeds {
		return "F16"
	}
	return "Q8_0"
}

// converted describes the model that a conversion would make.
func (p *Puller) converted(name string, shape convert.Shape, quant string) (catalog.Model, error) {
	const f16 = 2
	header := catalog.Header{
		Architecture: shape.Family, TrainedContext: shape.Context, Layers: shape.Layers, Embedding: shape.Width,
		Vocabulary: shape.Vocabulary, Parameters: shape.Parameters, Quantization: quant, KVBytesPerToken: f16 * shape.KVValues,
		WeightBytes: quantizedSize(shape.Parameters, quant), InputBytes: quantizedSize(shape.Inputs, quant),
	}
	header.GPUWeightBytes = header.WeightBytes
	if !shape.TiedOutput && !shape.Embeds {
		header.GPUWeightBytes -= header.InputBytes
	}
	purpose := catalog.Completion
	if shape.Embeds {
		purpose = catalog.Embedding
	}
	return p.catalog.Planned(name, catalog.PreviewHeader(header, purpose), header.WeightBytes, "")
}
