package pull

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

// Copy is Catalog.Copy, after which the new name no longer depends on Ollama's store.
func (p *Puller) Copy(ctx context.Context, source, destination string, progress func(Event)) (catalog.Model, error) {
	return p.run(ctx, progress, func(*job) (catalog.Model, error) {
		if err := p.catalog.Copy(source, destination); err != nil {
			return catalog.Model{}, err
		}
		return p.catalog.Get(destination)
	})
}

// copyBorrowed copies those of a model's files that could not be linked from
// Ollama's store, where `ollama rm` would take them away. The model works
// without that, so a failure is only a warning.
func (j *job) copyBorrowed(ctx context.Context, model catalog.Model) {
	for _, path := range j.catalog.Borrowed(model.Name) {
		sum := filepath.Base(path)[len("sha256-"):]
		if _, err := j.copyIn(ctx, file{size: sizeOf(path), sum: sum}, path, "copying"); err != nil {
			j.say(fmt.Sprintf("warning: %s works only while Ollama keeps %s, which could not be copied: %v", model.Name, path, err))
		}
	}
}
