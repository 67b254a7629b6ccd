package pull

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/convert"
)

func TestTheFirstReleasesConversionOpensAndIsPulledAfresh(t *testing.T) {
	newHub(t, safetensorsFolder(), "")
	p := newPuller(t.TempDir())

	// That release named a conversion by its quantization and input alone.
	_, err := p.run(t.Context(), nil, func(j *job) (catalog.Model, error) {
		r := must(j.openRepository(t.Context(), repoName[len("hf.co/"):]))
		files := slices.DeleteFunc(slices.Clone(r.files), func(f file) bool { return !convert.Wanted(f.path) })
		input := "\n"
		for _, f := range files {
			input += fmt.Sprintln(f.path, f.sum)
		}
		converted := must(j.fetchAndConvert(t.Context(), catalog.Name{Tag: "F16"}, r, files)) // to tell it from the new one
		return p.catalog.Create(repoName, catalog.Spec{Files: converted, Source: fmt.Sprintf("%x", sha256.Sum256([]byte(input)))})
	})
	if err != nil {
		t.Fatal(err)
	}
	if old := must(p.catalog.Get(repoName)).Header; old.Quantization != "F16" {
		t.Errorf("the old model is %+v", old)
	}
	if fresh := must(p.Pull(t.Context(), repoName, nil)).Header; fresh.Quantization != "Q8_0" {
		t.Errorf("the pull kept %+v", fresh)
	}
}
