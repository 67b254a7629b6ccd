package pull

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

var (
	shardPattern = regexp.MustCompile(`(?i)^(.*)-(\d{5})-of-(\d{5})(\.gguf)$`)
	quantPattern = regexp.MustCompile(`(?i)(?:^|[-._/])((?:[IT]?Q|BF|FP?|MXFP)(\d+)(?:_[A-Z0-9]+)*)(?:[-./]|$)`)

	// A draft head guesses the next tokens for the model that it comes with.
	draftPattern      = regexp.MustCompile(`^(mtp|eagle3|dflash|dspark)[-._]`)
	maybeDraftPattern = regexp.MustCompile(`(?i)(^|[-._/])(mtp|nextn|eagle-?\d?|dflash|dspark|medusa|draft(er)?|assistant)[-._/]`)

	// preferredQuants are tried in turn for a name without a tag.
	preferredQuants = []string{"Q4_K_M", "Q4_0", "Q4_K_S", "Q5_K_M", "Q8_0"}
)

func isGGUF(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

func baseName(f file) string { return strings.ToLower(path.Base(f.path)) }

func isProjector(f file) bool { return isGGUF(f.path) && strings.Contains(baseName(f), "mmproj") }

// isDraftHead knows a draft head by its name, where that leaves no doubt.
func isDraftHead(f file) bool { return isGGUF(f.path) && draftPattern.MatchString(baseName(f)) }

// isMatrix tells an importance matrix from a model that was made with one, and
// says so beside its quantization.
func isMatrix(f file) bool {
	return strings.Contains(baseName(f), "imatrix") && !quantPattern.MatchString(baseName(f))
}

// ggufModels returns one file for each model: the first, where it has shards.
func ggufModels(files []file) (models []file) {
	var mostWeights int64
	for _, f := range files {
		shard := shardPattern.FindStringSubmatch(f.path)
		laterShard := shard != nil && shard[2] != "00001"
		if !isGGUF(f.path) || laterShard || isProjector(f) || isMatrix(f) || isDraftHead(f) {
			continue
		}
		models = append(models, f)
		mostWeights = max(mostWeights, countWeights(files, f))
	}
	// Whole models that include their draft layers are named as the layers alone
	// are. Those have a small part of the weights.
	return slices.DeleteFunc(models, func(f file) bool {
		return maybeDraftPattern.MatchString(f.path) && countWeights(files, f) < mostWeights/4
	})
}

// countWeights estimates a model's parameters from its size and quantization.
func countWeights(files []file, model file) int64 {
	shards, _ := withShards(files, model)
	_, bits := quantOf(model)
	return totalSize(shards) * 8 / int64(cmp.Or(bits, 16))
}

// chooseModel finds the model for a tag: a quantization, or a file's name. A
// tag matches whole, so F16 is not BF16, and the plainest name wins.
func chooseModel(models []file, tag string) (file, bool) {
	if strings.EqualFold(tag, catalog.DefaultTag) && len(models) > 0 {
		for _, quant := range preferredQuants {
			if f, ok := chooseModel(models, quant); ok {
				return f, true
			}
		}
		return models[0], true
	}
	pattern := regexp.MustCompile(`(?i)(^|[-._/])` + regexp.QuoteMeta(tag) + `([-./]|$)`)
	matches := slices.DeleteFunc(slices.Clone(models), func(f file) bool { return !pattern.MatchString(f.path) })
	if len(matches) == 0 {
		return file{}, false
	}
	return slices.MinFunc(matches, func(a, b file) int { return cmp.Compare(len(a.path), len(b.path)) }), true
}

// quantOf returns the quantization in a file's path, and its width in bits.
func quantOf(f file) (name string, bits int) {
	all := quantPattern.FindAllStringSubmatch(f.path, -1)
	if all == nil {
		return path.Base(f.path), 0
	}
	last := all[len(all)-1]
	bits, _ = strconv.Atoi(last[2])
	return strings.ToUpper(last[1]), bits
}

func tagsOf(models []file) string {
	var tags []string
	for _, f := range models {
		name, _ := quantOf(f)
		tags = append(tags, name)
	}
	slices.Sort(tags)
	return strings.Join(slices.Compact(tags), ", ")
}

// stemOf is a file's name without what differs between quantizations of one model.
func stemOf(f file) string {
	name := shardPattern.ReplaceAllString(baseName(f), "$1$4")
	name = quantPattern.ReplaceAllString(name, "-")
	words := strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune("-._", r) })
	// These name a way to quantize, or are the extension.
	words = slices.DeleteFunc(words, func(word string) bool { return word == "ud" || word == "imatrix" || word == "gguf" })
	return strings.Join(words, "-")
}

// quantizationsOf returns those of a repository's models that are the same model as this one.
func quantizationsOf(models []file, model file) []file {
	return slices.DeleteFunc(slices.Clone(models), func(f file) bool {
		_, bits := quantOf(f)
		return bits == 0 || stemOf(f) != stemOf(model)
	})
}

// tagOf returns a tag that chooses the model: its quantization, or else its file's name.
func tagOf(models []file, model file) (string, bool) {
	quant, _ := quantOf(model)
	for _, tag := range []string{quant, path.Base(model.path)} {
		_, err := catalog.ParseName("model:" + tag)
		if chosen, _ := chooseModel(models, tag); err == nil && chosen.path == model.path {
			return tag, true
		}
	}
	return "", false
}

// withShards returns all the files of a model, in order.
func withShards(files []file, model file) ([]file, error) {
	parts := shardPattern.FindStringSubmatch(model.path)
	if parts == nil {
		return []file{model}, nil
	}
	count, _ := strconv.Atoi(parts[3])
	var shards []file
	for n := 1; n <= max(count, 1); n++ {
		name := fmt.Sprintf("%s-%05d-of-%s%s", parts[1], n, parts[3], parts[4])
		i := slices.IndexFunc(files, func(f file) bool { return f.path == name })
		if i < 0 {
			return nil, infer.Errorf(infer.Invalid, "the model is split into %d files, and %s is missing", count, name)
		}
		shards = append(shards, files[i])
	}
	return shards, nil
}

// chooseProjector takes the projector in the model's folder or the nearest one
// above it, and of those the closest to the model in width.
func chooseProjector(files []file, model file) (file, bool) {
	_, bits := quantOf(model)
	distance := func(f file) int {
		_, own := quantOf(f)
		return max(own-bits, bits-own)
	}
	for dir := path.Dir(model.path); ; dir = path.Dir(dir) {
		here := slices.DeleteFunc(slices.Clone(files), func(f file) bool { return !isProjector(f) || path.Dir(f.path) != dir })
		if len(here) > 0 {
			// Between F16 and BF16, the shorter name is the one that every device runs well.
			return slices.MinFunc(here, func(a, b file) int {
				return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(len(a.path), len(b.path)))
			}), true
		}
		if dir == "." {
			return file{}, false
		}
	}
}

// withCompanions returns a model's shards, and its projector if it has one.
func withCompanions(files []file, model file) ([]file, error) {
	all, err := withShards(files, model)
	if projector, ok := chooseProjector(files, model); ok {
		all = append(all, projector)
	}
	return all, err
}
