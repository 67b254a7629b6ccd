package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// closest returns the known name that a mistyped one probably means, or "".
func closest(name string, known []string) string {
	name = strings.ReplaceAll(strings.ToLower(name), "-", "_")
	for _, key := range Keys {
		if key.isVariable(name) {
			name = key.Name
		}
	}
	best := ""
	least := 3 // A name that needs this many edits is another word.
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(name, candidate); distance < least {
			best = candidate
			least = distance
		}
	}
	return best
}

// isVariable reports whether name is one of the key's variables. Ollama's may
// lack its prefix.
func (k Key) isVariable(name string) bool {
	name = strings.ToUpper(name)
	if name == k.Variable() {
		return true
	}
	return k.Ollama != "" && (name == k.Ollama || "OLLAMA_"+name == k.Ollama)
}
