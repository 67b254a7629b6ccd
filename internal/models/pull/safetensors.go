package pull

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/convert"
)

func isSafetensors(name string) bool { return strings.HasSuffix(name, ".safetensors") }

func hasSafetensors(files []file) bool {
	return slices.ContainsFunc(files, func(f file) bool { return isSafetensors(f.path) && !strings.Contains(f.path, "/") })
}

func checkQuant(quant string) error {
	if err := convert.CheckQuant(quant); err != nil {
		return infer.Invalidf("quantize", "%v", err)
	}
	return nil
}

// convertedSize estimates a conversion's output, taking the input for 16-bit weights.
func convertedSize(files []file, quant string) (size int64) {
	for _, f := range files {
		if isSafetensors(f.path) {
			size += f.size
		}
	}
	return quantizedSize(size/2, quant)
}

func quantizedSize(values int64, quant string) int64 {
	switch strings.ToUpper(quant) {
	case "F32":
		return values * 4
	case "F16":
		return values * 2
	}
	return values / 32 * 34 // Q8_0 stores 32 values in 34 bytes.
}

func (r repository) cannotConvert(reason any) error {
	return infer.Errorf(infer.Unsupported, "hf.co/%s: %v\nGGUF builds of it: %s", r.id, reason, ggufSearch(r.id))
}

// fetchAndConvert makes every check that it can before it downloads the weights.
func (j *job) fetchAndConvert(ctx context.Context, name catalog.Name, r repository, files []file) (map[string]string, error) {
	quant := quantIn(name)
	if err := checkQuant(quant); err != nil {
		return nil, r.cannotConvert(err)
	}
	for _, step := range []struct {
		name  string
		check func([]byte) error
	}{{"config.json", convert.Check}, {"tokenizer.json", convert.CheckTokenizer}} {
		f, ok := r.file(step.name)
		if !ok {
			return nil, r.cannotConvert("cannot convert a model that has no " + step.name)
		}
		content, err := j.readFile(ctx, r, f)
		if err != nil {
			return nil, err
		}
		if err := step.check(content); err != nil {
			return nil, r.cannotConvert(err)
		}
	}
	j.warnOfFit(ctx, files, func() (Offer, error) { return j.offerSafetensors(ctx, name, r) })
	digests, err := j.fetchAll(ctx, r.origin, files, convertedSize(files, quant))
	if err != nil {
		return nil, err
	}
	j.say("verifying sha256 digest")
	return j.convertBlobs(ctx, byPath(files, digests), quant)
}

// convertBlobs converts a folder that is in the store, as digests by path.
func (j *job) convertBlobs(ctx context.Context, digests map[string]string, quant string) (map[string]string, error) {
	dir := filepath.Join(j.scratch, "folder")
	for name, digest := range digests {
		if !filepath.IsLocal(name) {
			return nil, infer.Invalidf("files", "files: %q is not a relative path within the model", name)
		}
		blob, _, err := j.catalog.Blob(digest)
		if err != nil {
			return nil, infer.Invalidf("files", "files: the blob %.100s for %q has not been uploaded", digest, name)
		}
		link := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
			return nil, err
		}
		if os.Link(blob, link) != nil {
			if err := os.Symlink(blob, link); err != nil {
				return nil, err
			}
		}
	}
	converted, err := j.convertFolder(ctx, dir, quant)
	// A conversion that was cut short can be tried again without a download.
	if err == nil || ctx.Err() == nil && infer.AsError(err).Kind == infer.Invalid {
		j.obsolete = slices.AppendSeq(j.obsolete, maps.Values(digests))
	}
	return converted, err
}

// convertFolder stores a folder's model as GGUF, and returns it as Spec.Files.
func (j *job) convertFolder(ctx context.Context, dir, quant string) (map[string]string, error) {
	if err := j.needSpace(convertedSize(listFolder(dir), quant)); err != nil {
		return nil, err
	}
	event := file{path: "converting"}.event("")
	event.Status = "converting model"
	event.File = ""
	options := convert.Options{Quant: quant, Progress: func(done, total int64) {
		event.Completed = done
		event.Total = total
		j.advance(event)
	}}
	digest, err := j.catalog.WriteBlob(func(w io.Writer) error {
		err := convert.Folder(ctx, dir, w, options)
		if err != nil && !isFullDisk(err) {
			return infer.Invalidf("files", "%v", err)
		}
		return err
	})
	return map[string]string{"model.gguf": digest}, err
}
