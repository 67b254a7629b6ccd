package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode"

	xunicode "golang.org/x/text/encoding/unicode"

	"github.com/evenpace/evenpace/internal/doctor/logread"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testlog"
)

func storyNamed(name string) string {
	all := stories()
	return all[slices.IndexFunc(all, func(s story) bool { return s.name == name })].log(1)
}

// outputs gives a report in each of its forms.
func outputs(t *testing.T, r Result) (text, page, data string) {
	t.Helper()
	var terminal, html bytes.Buffer
	encoded, err := json.Marshal(r)
	if err := errors.Join(err, r.WriteText(&terminal, 80), r.WriteHTML(&html)); err != nil {
		t.Fatal(err)
	}
	if at := strings.IndexFunc(terminal.String(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }); at >= 0 {
		t.Errorf("the terminal is sent %q", terminal.String()[at:])
	}
	return terminal.String(), html.String(), string(encoded)
}

func TestReportsKeepSecrets(t *testing.T) {
	for _, s := range stories() {
		text, page, data := outputs(t, diagnoseText(t, s.log(1)))
		for _, secret := range testlog.Secrets {
			if strings.Contains(text+page+data, secret) {
				t.Errorf("%s: the report has %q", s.name, secret)
			}
		}
	}
}

func TestEvidenceIsOnItsLine(t *testing.T) {
	number := regexp.MustCompile(`\d+`)
	for _, s := range stories() {
		log := s.log(1)
		for _, f := range diagnoseText(t, log).Findings {
			for _, e := range f.Evidence {
				line := lines(log)[e.Line-1]
				quoted, _, _ := strings.Cut(e.Text, "…")
				for _, n := range number.FindAllString(quoted, -1) {
					if !strings.Contains(line, n) {
						t.Errorf("%s: %q is not from line %d, %q", s.name, e.Text, e.Line, line)
					}
				}
			}
		}
	}
}

func TestLogTextStaysText(t *testing.T) {
	const attack = "<img src=x onerror=alert(1)>\x1b]0;title\x07\x9b2J\u202e"
	log := strings.ReplaceAll(storyNamed("llama-server: step"), "small-model", attack)
	var e Examination
	if err := e.Add(attack, strings.NewReader(log+smiReport("Active", "Unlicensed "+attack))); err != nil {
		t.Fatal(err)
	}
	if _, page, _ := outputs(t, e.Result()); strings.Contains(page, "<img") {
		t.Error("the log's text became an element")
	}
}

func TestTheVerdictComesFirstAndTheChartLast(t *testing.T) {
	text, page, _ := outputs(t, diagnoseText(t, storyNamed("ollama: slowdown")))
	if !regexp.MustCompile(`(?s)^Problems: 1 found.*WARNING progressive-slowdown: suspected.*line \d+: \[GIN\].*Fix: .*ollama stop.*█`).MatchString(text) {
		t.Errorf("the report is out of order:\n%s", text)
	}
	if !strings.Contains(page, "Timeline") || !strings.Contains(page, "<svg") || regexp.MustCompile(`(src|href)="(https?:)?//`).MatchString(page) {
		t.Error("the page lacks its charts, or loads something")
	}
}

func TestFindingsAreRankedByTimeLost(t *testing.T) {
	findings := diagnoseText(t, storyNamed("ollama: pauses"), storyNamed("ollama: queue"), storyNamed("llama-server: step")).Findings
	if len(findings) != 3 || findings[0].SecondsLost <= findings[1].SecondsLost || findings[1].SecondsLost <= findings[2].SecondsLost {
		t.Errorf("got %+v", findings)
	}
}

func TestSeveralServersInOneLog(t *testing.T) {
	a, b := lines(storyNamed("ollama: pauses")), lines(storyNamed("ollama: steady"))
	var log strings.Builder
	for i := range b {
		if i < len(a) {
			log.WriteString("ollama-1  | " + a[i] + "\n")
		}
		log.WriteString("ollama-2  | " + b[i] + "\n")
	}
	reading{requests: 8 + 80 + 9, problems: "idle-reload queueing"}.check(t,
		diagnoseText(t, log.String()+prefixed("vllm-1    | ")(storyNamed("vllm: sequence limit"))))
}

func TestALicenceAnswersTheQuestion(t *testing.T) {
	log := storyNamed("ollama: a vGPU")
	if got := diagnoseText(t, log, smiReport("Not Active", "Licensed")); len(got.Findings) != 0 {
		t.Errorf("with a licence: %+v", got.Findings)
	}
	if got := diagnoseText(t, log, "License Status : Unlicensed (Restricted)\n").Findings; len(got) != 1 || got[0].Severity != diagnose.Critical {
		t.Errorf("without one: %+v", got)
	}
}

func TestUselessInput(t *testing.T) {
	random := testlog.New(1).Random
	noise := make([]byte, 5000)
	for i := range noise {
		noise[i] = byte(random.Uint32())
	}
	broken := errors.New("the disk is on fire")
	for name, c := range map[string]struct {
		in   io.Reader
		want error
	}{
		"empty":             {strings.NewReader(""), logread.ErrEmpty},
		"blank":             {strings.NewReader("\uFEFF \r\n\n"), logread.ErrEmpty},
		"an empty archive":  {strings.NewReader(encodings["gzip"]("")), logread.ErrEmpty},
		"binary":            {bytes.NewReader(noise), logread.ErrBinary},
		"zeros":             {bytes.NewReader(make([]byte, 5000)), logread.ErrBinary},
		"UTF-16 unmarked":   {strings.NewReader(encoded(xunicode.BigEndian, xunicode.IgnoreBOM)(storyNamed("ollama: steady"))), logread.ErrUnknown},
		"prose":             {strings.NewReader("My model loaded, then: Segmentation fault.\n"), logread.ErrUnknown},
		"another web app":   {strings.NewReader(neighbours[0] + "\n"), logread.ErrUnknown},
		"another gin app":   {strings.NewReader(`[GIN] 2026/03/04 - 09:00:00 | 200 | 1.5ms | ::1 | POST "/api/orders"`), logread.ErrUnknown},
		"a failing disk":    {iotest.ErrReader(broken), broken},
		"that fails midway": {io.MultiReader(strings.NewReader(storyNamed("ollama: steady")), iotest.ErrReader(broken)), broken},
	} {
		if err := new(Examination).Add("in.log", c.in); !errors.Is(err, c.want) || !strings.Contains(err.Error(), "in.log") {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAnArchiveCutShortIsReadAsFarAsItGoes(t *testing.T) {
	archive := encodings["gzip"](storyNamed("ollama: slowdown"))
	got := diagnoseText(t, archive[:len(archive)-200])
	if got.Requests < 100 || !strings.Contains(strings.Join(got.Notes, ""), "end is missing") {
		t.Errorf("got %d requests and %q", got.Requests, got.Notes)
	}
}

func TestAThinnedLogKeepsItsCountsAndItsRareEvents(t *testing.T) {
	const requests = 70_000
	l := testlog.New(1)
	onGPU(l, 1)
	for i := 1; i < requests; i++ {
		if i%10 == 0 {
			l.Ollama(`"truncating input prompt" limit=2048 prompt=9000 keep=4 new=2048`)
		}
		seconds := l.About(1 + 4*float64(i)/requests)
		l.Wait(seconds + 1)
		l.Gin(200, seconds, "POST", "/api/chat")
	}
	l.Line("CUDA error: unspecified launch failure")
	got := diagnoseText(t, l.String())
	reading{requests: requests, problems: "engine-crash progressive-slowdown prompt-truncated", says: "6,999 times"}.check(t, got)
	if kept := len(got.histories[0].Access); kept > requests/2 {
		t.Errorf("%d requests were kept", kept)
	}
}

func TestThisMachine(t *testing.T) {
	user, home := t.TempDir(), t.TempDir()
	for _, name := range []string{"HOME", "USERPROFILE", "LOCALAPPDATA", "APPDATA", "HOMEBREW_PREFIX", "PATH"} {
		t.Setenv(name, user)
	}
	codes := func() (codes []diagnose.Code, notes string) {
		var e Examination
		e.AddMachine(context.Background(), home)
		result := e.Result()
		if text, page, data := outputs(t, result); strings.Contains(text+page+data, user) {
			t.Error("the report names the user's folder")
		}
		for _, f := range result.Findings {
			codes = append(codes, f.Code)
		}
		return codes, strings.Join(result.Notes, " ")
	}
	if _, notes := codes(); !strings.Contains(notes, "No server's log was found") {
		t.Errorf("with no log, the notes are %q", notes)
	}

	path := usualLogs(runtime.GOOS, user, os.Getenv)[0]
	history := ledger.Open(ledger.Config{Home: home})
	history.Event(timing.Event{Kind: timing.Crashed, Model: "chat", At: time.Now()})
	if err := errors.Join(history.Close(), os.MkdirAll(filepath.Dir(path), 0o700),
		os.WriteFile(path, []byte(storyNamed("ollama: pauses")), 0o600)); err != nil {
		t.Fatal(err)
	}
	if got, notes := codes(); !slices.Contains(got, diagnose.IdleReload) || !slices.Contains(got, diagnose.EngineCrash) || strings.Contains(notes, "could not") {
		t.Errorf("got %q and %q", got, notes)
	}
}
