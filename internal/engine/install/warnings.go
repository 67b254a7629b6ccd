package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

func warnings(b Build, m machine) []string {
	fix := "`evenpace engine install --source official` gets a better one"
	switch b.Source {
	case Setting:
		fix += ", which is used once the engine setting is removed"
	case Official:
		fix = "`evenpace engine install` looks for a better one, and says what is missing"
	case Ollama:
		fix = "update Ollama"
	}
	var found []string
	if m.gpu != "" && len(b.Devices) == 0 {
		found = append(found, fmt.Sprintf("this llama-server does not see the machine's %s GPU, so models run on the CPU: %s", m.gpu, fix))
	}
	if m.simd != "" && b.CPUFeatures != nil && !slices.Contains(b.CPUFeatures, m.simd) {
		found = append(found, fmt.Sprintf("this llama-server was built without %s, which this CPU has, so it is slower than it could be: %s", m.simd, fix))
	}
	for _, note := range b.notes {
		found = append(found, "at installation, "+note+" (`evenpace engine install` checks again)")
	}
	return found
}

// NewWarnings returns those of the build's warnings that it has never returned
// for this home, so that a command can warn once.
func (b Build) NewWarnings(home string) []string {
	dir := filepath.Join(enginesDir(home), "warned")
	return slices.DeleteFunc(slices.Clone(b.Warnings), func(warning string) bool {
		_ = os.MkdirAll(dir, 0o700)
		mark, err := os.OpenFile(filepath.Join(dir, digest(b.ID+warning)), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if err == nil {
			mark.Close()
		}
		return os.IsExist(err)
	})
}
