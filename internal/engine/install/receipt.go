package install

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/host"
)

const receiptVersion = 2

// receipt is engines/NAME.json. It is written last, so engines/NAME counts for
// nothing until it is complete and has run.
type receipt struct {
	Version int       `json:"version"`
	Source  Source    `json:"source"`
	Variant string    `json:"variant,omitempty"`
	Server  string    `json:"server"` // inside engines/NAME, with forward slashes
	Chosen  time.Time `json:"chosen"` // the latest one is used
	// Notes say what was amiss when it was chosen, such as why no better build was. Version 1 has none.
	Notes []string `json:"notes,omitempty"`

	dir string
}

func enginesDir(home string) string { return filepath.Join(home, "engines") }

func (r receipt) build() Build {
	path := filepath.Join(r.dir, filepath.FromSlash(r.Server))
	b := Build{Path: path, Source: r.Source, Variant: r.Variant, notes: r.Notes}
	if r.Source == Official {
		// CUDA's runtime lies beside the server.
		b.Env = []string{libraryPath(filepath.Dir(path))}
	}
	return b
}

// readReceipts returns the installed builds, the one chosen last first.
func readReceipts(home string) ([]Build, error) {
	var receipts []receipt
	for _, file := range glob(enginesDir(home), "*.json") {
		r := receipt{dir: strings.TrimSuffix(file, ".json")}
		data, err := os.ReadFile(file)
		if err == nil {
			err = json.Unmarshal(data, &r)
		}
		if r.Version > receiptVersion {
			return nil, fmt.Errorf("%s was written by a newer evenpace: upgrade, or delete that file", file)
		}
		if err == nil && filepath.IsLocal(r.Server) {
			receipts = append(receipts, r)
		}
	}
	slices.SortFunc(receipts, func(a, b receipt) int { return b.Chosen.Compare(a.Chosen) })
	builds := make([]Build, len(receipts))
	for i, r := range receipts {
		builds[i] = r.build()
	}
	return builds, nil
}

func writeJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return host.ReplaceFile(path, append(data, '\n'))
}
