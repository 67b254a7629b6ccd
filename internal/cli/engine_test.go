package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

func TestEngineCommand(t *testing.T) {
	path := testengine.Path(t)
	t.Setenv("EVENPACE_HOME", t.TempDir())
	t.Setenv("EVENPACE_ENGINE", "")
	t.Setenv("PATH", t.TempDir())
	engine := func(args ...string) string {
		var out bytes.Buffer
		cmd := newEngineCommand()
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		cmd.SetArgs(append([]string{}, args...))
		_ = cmd.ExecuteContext(t.Context())
		return out.String()
	}
	for args, want := range map[string]string{
		"":                                      "evenpace engine install",
		"--json":                                `"in_use": null`,
		"install --source brew":                 "not one of official, conda",
		"install --source conda":                "none of micromamba, mamba and conda is on PATH",
		"install --source conda --variant rocm": "is for official builds",
	} {
		if got := engine(strings.Fields(args)...); !strings.Contains(got, want) {
			t.Errorf("engine %s: got %q, want %q in it", args, got, want)
		}
	}

	t.Setenv("EVENPACE_ENGINE", path)
	var report engineReport
	if err := json.Unmarshal([]byte(engine("--json")), &report); err != nil || report.InUse == nil || report.InUse.Path != path {
		t.Errorf("got %+v, %v", report, err)
	}
	if got := engine(); !strings.Contains(got, path) {
		t.Errorf("the engine is not in %q", got)
	}
}
