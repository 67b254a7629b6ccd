package cli

import (
	"bytes"
	"encoding/json"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/models/pull"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func TestModelCommands(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	t.Setenv("EVENPACE_HOST", gone.URL)
	t.Setenv("EVENPACE_HOME", t.TempDir())
	t.Setenv("OLLAMA_MODELS", t.TempDir())
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	weights := testmodel.Path(t, testmodel.Gemma3)
	modelfile := filepath.Join(filepath.Dir(weights), "Modelfile")
	text := "FROM " + filepath.Base(weights) + "\nSYSTEM Be brief.\nPARAMETER stop END\nPARAMETER num_gpu 9\n"
	if err := os.WriteFile(modelfile, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	const jinja = "{% for m in messages %}\n{{ m.content }}{% endfor %}"
	template := filepath.Join(t.TempDir(), "chat_template.jinja")
	if err := os.WriteFile(template, []byte("\ufeff"+strings.ReplaceAll(jinja, "\n", "\r\n")), 0o644); err != nil {
		t.Fatal(err)
	}
	run := func(command func() *cobra.Command, args ...string) string {
		var output bytes.Buffer
		cmd := command()
		cmd.SilenceUsage = true
		cmd.SetOut(&output)
		cmd.SetErr(&output)
		cmd.SetArgs(append([]string{}, args...))
		_ = cmd.ExecuteContext(t.Context()) // An error is printed, as "Error: …".
		return output.String()
	}
	for _, step := range []struct{ output, want string }{
		{run(newLsCommand), "No models yet"},
		{run(newCreateCommand, "plain"), "Error: there is no Modelfile here"},
		{run(newCreateCommand, "plain", "-f", weights), "give weights with --from"},
		{run(newCreateCommand, "two words", "--from", weights), "Error: invalid model name"},
		{run(newCreateCommand, "plain", "--from", weights), "created plain:latest"},
		{run(newCreateCommand, "brief", "-f", modelfile), "line 4: num_gpu is a load setting"},
		{run(newCreateCommand, "plain", "--from", "plain", "--template", weights), "it is not text"},
		{run(newCreateCommand, "plain", "--from", "plain", "--template", template), "created plain:latest"},
		{run(newShowCommand, "plain", "--modelfile"), `TEMPLATE """` + jinja},
		{run(newCpCommand, "brief"), "Error: usage: cp SOURCE DESTINATION"},
		{run(newCpCommand, "brief", "me/twin:v1"), "copied"},
		{run(newShowCommand, "me/twin:v1"), "gemma3, 6 layers, sliding-window attention"},
		{run(newShowCommand, "me/twin:v1", "--modelfile"), "SYSTEM Be brief.\nPARAMETER num_gpu 9\nPARAMETER stop END\n"},
		{run(newShowCommand, "plain", "--json"), `"general.architecture": "gemma3"`},
		{run(newShowCommand, "twin"), "did you mean me/twin:v1?"},
		{run(newLsCommand, "TWIN"), "\nme/twin:v1 "},
		{run(newRmCommand, "typo", "brief", "plain"), "removed brief\nremoved plain\nError: model 'typo' not found"},
		{run(newPullCommand, "hf.co/owner/repo"), "Error: HF_HUB_OFFLINE is set"},
	} {
		if !strings.Contains(step.output, step.want) {
			t.Errorf("want %q in:\n%s", step.want, step.output)
		}
	}
	var list struct{ Models []modelSummary }
	if err := json.Unmarshal([]byte(run(newLsCommand, "--json")), &list); err != nil || len(list.Models) != 1 || list.Models[0].Store != "evenpace" {
		t.Errorf("ls --json: %+v, %v", list, err)
	}
}

func TestPullProgress(t *testing.T) {
	events := []pull.Event{{Status: "pulling manifest"}, {Status: "pulling 0a", Digest: "0a", Total: 9, Completed: 9}}
	for _, done := range []int64{1e8, 2e8, 3e8, 4e8} {
		events = append(events, pull.Event{Status: "pulling 1b", Digest: "1b", Total: 4e8, Completed: done, File: "Q8/m.gguf"})
	}
	// The last file is never finished, as after Ctrl-C.
	events = append(events, pull.Event{Status: "converting model", Digest: "2c", Total: 1e8, Completed: 5e7})
	show := func(terminal bool) string {
		var output bytes.Buffer
		view := progressView{w: &output, terminal: terminal}
		for _, e := range events {
			view.report(e)
		}
		view.finish()
		return output.String()
	}
	want := "pulling manifest\npulling m.gguf: 25% of 400 MB\npulling m.gguf: 100% of 400 MB\nconverting model: 50% of 100 MB\n"
	if got := show(false); got != want {
		t.Errorf("plain:\n%s", got)
	}
	if got := show(true); !strings.Contains(got, "400.0 MB / 400.0 MB") {
		t.Errorf("bars:\n%s", got)
	}
}
