package testmodel

import (
	_ "embed" // for the template
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/testkit"
)

// NoCallsTemplate shows tools and says how to call them, but leaves out past calls.
//
//go:embed nocalls.jinja
var NoCallsTemplate string

// PublishedTemplates returns real models' Jinja templates by name. They may not
// be copied, so they are read from ../shared/templates beside the checkout, or
// from the folder in EVENPACE_TEST_TEMPLATES. Without either there are none.
func PublishedTemplates(t testing.TB) map[string]string {
	t.Helper()
	folder := os.Getenv("EVENPACE_TEST_TEMPLATES")
	if folder == "" {
		folder = testkit.SharedPath("templates")
	}
	paths, _ := filepath.Glob(filepath.Join(folder, "*.jinja"))
	if len(paths) == 0 {
		t.Logf("skipping the published templates: %s has none", folder)
	}
	templates := map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		templates[strings.TrimSuffix(filepath.Base(path), ".jinja")] = string(text)
	}
	return templates
}
