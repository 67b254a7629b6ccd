package cli

import (
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

func TestShowAndLsGiveTheLengthThatARequestMayUse(t *testing.T) {
	s := testserver.Start(t, func(settings *config.Settings) { settings.MaxContextLength = 4096 })
	s.Add(t, "m", testmodel.Path(t, testmodel.Llama))
	t.Setenv("EVENPACE_HOME", s.Settings.Home)
	t.Setenv("EVENPACE_HOST", s.URL)
	t.Setenv("EVENPACE_OLLAMA_MODELS", t.TempDir())
	t.Setenv("EVENPACE_MAX_CONTEXT_LENGTH", "9000")
	check := func(length string) {
		t.Helper()
		for line, want := range map[string]string{
			"show m":        length + " tokens here; it was trained for 32768",
			"show m --json": `"context_length": ` + length,
			"ls --json":     `"context_length": ` + length,
		} {
			var out strings.Builder
			root := newRootCommand()
			root.SetOut(&out)
			root.SetArgs(strings.Fields(line))
			if err := root.ExecuteContext(t.Context()); err != nil || !strings.Contains(out.String(), want) {
				t.Errorf("%s lacks %q: %v\n%s", line, want, err, out.String())
			}
		}
	}
	check("4096") // the server's word
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	check("9000")
}
