package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

// value is a setting's text, and where the user wrote it.
type value struct {
	text   string
	source string // begins the error, if the text is wrong
	dir    string // what a relative path is relative to
}

func (v value) inFile() bool { return v.dir != "" }

// Load reads and checks the settings. Each comes from the first of these that
// gives it: flags (keyed by Key.Name), EVENPACE_*, config.yaml, the matching
// OLLAMA_*, the default. The error lists every wrong value.
func Load(flags map[string]string) (Settings, error) {
	home, err := findHome()
	if err != nil {
		return Settings{}, err
	}
	file, err := readFile(home)
	if err != nil {
		return Settings{}, err
	}
	s := Default(home)
	s.OllamaModels = findOllamaStore()
	s.Models = file.models
	s.ModelSettings = file.modelSettings
	errs := file.errs
	for _, key := range Keys {
		v, ok := key.lookUp(flags, file)
		if !ok {
			continue
		}
		errs = append(errs, key.apply(&s, v))
		if inFile, ok := file.values[key.Name]; ok && v != inFile {
			// The file's value is checked too, or it would fail once the variable is unset.
			errs = append(errs, key.apply(&Settings{}, inFile))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return Settings{}, err
	}
	return s, nil
}

// lookUp returns the key's value from the first source that gives one.
func (k Key) lookUp(flags map[string]string, file *file) (value, bool) {
	if text, ok := flags[k.Name]; ok {
		return value{text: text, source: "--" + k.Flag()}, true
	}
	if text := Getenv(k.Variable()); text != "" {
		return value{text: text, source: k.Variable()}, true
	}
	if v, ok := file.values[k.Name]; ok {
		return v, true
	}
	text := Getenv(k.Ollama)
	return value{text: text, source: k.Ollama}, text != ""
}

func (k Key) apply(s *Settings, v value) error {
	text, err := k.clean(v)
	if err == nil {
		err = k.set(s, text)
	}
	// Ollama accepts a size of a few bytes, so in its variables that is no mistake.
	if v.source == k.Ollama && errors.Is(err, errNoUnit) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", v.source, err)
	}
	return nil
}

// clean returns the text to parse, unless it was not typed as it was meant.
func (k Key) clean(v value) (string, error) {
	items := []string{v.text}
	if k.Kind == "list" {
		items = splitList(v.text)
	}
	for _, item := range items {
		if err := CheckTyped(item); err != nil {
			return "", err
		}
	}
	if k.Kind == "list" && !v.inFile() && quotedList.MatchString(v.text) {
		return "", errors.New("write a list here as items with commas between them, without brackets or quotes around each")
	}
	if k.Kind == "path" && v.text != "" {
		return absolute(v.text, v.dir)
	}
	return v.text, nil
}

// quotedList matches a list in YAML's or JSON's form, which only the file takes.
var quotedList = regexp.MustCompile(`^\[.*\]$|["']\s*,\s*["']`)

// absolute expands a leading ~, which no shell has seen in a file or a unit.
func absolute(path, dir string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		user, err := os.UserHomeDir()
		return filepath.Join(user, rest), err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return filepath.Abs(path)
}

func findHome() (string, error) {
	home := Getenv("EVENPACE_HOME")
	if err := CheckTyped(home); err != nil {
		return "", fmt.Errorf("EVENPACE_HOME: %w", err)
	}
	if home == "" {
		home = "~/.evenpace"
	}
	home, err := absolute(home, "")
	if err != nil {
		return "", fmt.Errorf("cannot tell where to keep models (%w): set EVENPACE_HOME to a folder", err)
	}
	if info, err := os.Stat(home); err == nil && !info.IsDir() {
		return "", fmt.Errorf("%s is a file: set EVENPACE_HOME to a folder", home)
	}
	return home, nil
}

// findOllamaStore prefers the user's store, unless only Ollama's Linux service
// has models.
func findOllamaStore() string {
	const service = "/usr/share/ollama/.ollama/models"
	hasModels := func(store string) bool {
		// Ollama 0.40 keeps its names in manifests-v2.
		entries, _ := fs.Glob(os.DirFS(store), "manifests*/*")
		return len(entries) > 0
	}
	own, err := absolute("~/.ollama/models", "")
	if err != nil {
		own = ""
	}
	if runtime.GOOS == "linux" && (own == "" || !hasModels(own)) && hasModels(service) {
		return service
	}
	return own
}
