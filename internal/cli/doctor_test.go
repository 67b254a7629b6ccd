package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/testkit/testlog"
)

func runDoctorWith(stdin string, args ...string) (out string, code int, err error) {
	var buffer bytes.Buffer
	cmd := newDoctorCommand()
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&buffer)
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	err = cmd.Execute()
	if exit, ok := errors.AsType[*exitError](err); ok {
		code = exit.code
	}
	return buffer.String(), code, err
}

func ollamaLog(gpuLayers, chats int) string {
	l := testlog.New(1)
	l.OllamaBoot("NVIDIA L4")
	l.OllamaLoad(testlog.Load{Model: 'a', Window: 2048, GPULayers: gpuLayers, Seconds: 2})
	for range chats {
		l.Chat(3, 0)
	}
	return l.String()
}

func TestDoctorsVerdictsAndExitCodes(t *testing.T) {
	for verdict, c := range map[string]struct {
		log            string
		code, requests int
	}{
		"healthy": {ollamaLog(33, 5), 0, 5}, "inconclusive": {ollamaLog(33, 0), 0, 0}, "problems": {ollamaLog(20, 5), 1, 5},
	} {
		out, code, _ := runDoctorWith(c.log, "-", "--json")
		var got struct {
			Verdict  string
			Requests int
			Findings []struct {
				Code, Severity, Confidence, Summary, Fix string
				Evidence                                 []struct {
					Line int
					Text string
				}
			}
		}
		if err := json.Unmarshal([]byte(out), &got); err != nil || got.Verdict != verdict || got.Requests != c.requests ||
			code != c.code || got.Findings == nil || len(got.Findings) != c.code {
			t.Fatalf("want %s and exit %d, got exit %d, %v and\n%s", verdict, c.code, code, err, out)
		}
		for _, f := range got.Findings {
			if f.Code != "partial-offload" || f.Severity != "warning" || f.Confidence != "confirmed" || f.Summary == "" ||
				!strings.Contains(f.Fix, "num_ctx") || f.Evidence[0].Line != 6 || f.Evidence[0].Text != "offloaded 20/33 layers to GPU" {
				t.Errorf("got %+v", f)
			}
		}
	}
}

func TestDoctorsFiles(t *testing.T) {
	folder := t.TempDir()
	log, report := filepath.Join(folder, "server.log"), filepath.Join(folder, "report.html")
	if err := os.WriteFile(log, []byte(ollamaLog(33, 5)), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"cannot read":          {filepath.Join(folder, "missing.log")},
		"is a folder":          {folder},
		"it is empty":          {log, "-"},
		"unknown flag":         {"--jsno", log},
		"holds something else": {"--html", log},
		"cannot write":         {log, "--html", filepath.Join(folder, "no", "report.html")},
	} {
		if _, code, err := runDoctorWith("", args...); code != 2 || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: exit %d and %v, want 2 and %q", args, code, err, want)
		}
	}
	for range 2 { // a report may replace an earlier one
		out, code, err := runDoctorWith("", log, log, "--html", report)
		page, _ := os.ReadFile(report)
		want := "Healthy: no problem found in 5 requests."
		if code != 0 || !strings.HasPrefix(out, want) || !strings.Contains(string(page), want) {
			t.Errorf("exit %d, %v and\n%s", code, err, out)
		}
	}
}
