package admin_test

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testserver"
)

func TestOnTheRealServer(t *testing.T) {
	var home string
	s := testserver.Start(t, func(settings *config.Settings) { home = settings.Home })
	s.Add(t, "tiny", testmodel.Path(t, testmodel.Llama))
	send := func(method, path string, body []byte) (text, id string) {
		t.Helper()
		request, _ := http.NewRequest(method, s.URL+path, bytes.NewReader(body))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		content, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s: %s, %v", response.Status, content, err)
		}
		return string(content), response.Header.Get("X-Request-Id")
	}
	question := testmodel.Words(1, 600)
	chat := func(system string) (e diagnose.Explanation) {
		t.Helper()
		request, _ := json.Marshal(map[string]any{"model": "tiny", "options": map[string]int{"num_predict": 8}, "messages": []map[string]string{
			{"role": "system", "content": system + " " + testmodel.Words(2, 50)}, {"role": "user", "content": question},
		}})
		_, id := send(http.MethodPost, "/api/chat", request)
		if err := client.New(s.URL, nil).Get(t.Context(), "/evenpace/v1/requests/"+id, &e); err != nil {
			t.Fatal(err)
		}
		return e
	}

	chat("It is 09:00.")
	if again := chat("It is 09:00."); again.Tokens.Cached < 600 || again.Tokens.Reread > 0 {
		t.Errorf("the same prompt again: %+v", again.Tokens)
	}
	changed := chat("It is 09:05.")
	var miss string
	var sum float64
	for _, f := range changed.Findings {
		if f.Code == diagnose.CacheMiss {
			miss = f.Summary
		}
	}
	for _, phase := range changed.Phases {
		sum += phase.Seconds
	}
	if !strings.Contains(miss, "inside the system message") || math.Abs(sum-changed.Seconds) > 1e-6 {
		t.Errorf("a changed system message: %+v", changed)
	}

	metrics, _ := send(http.MethodGet, "/metrics", nil)
	page, _ := send(http.MethodGet, "/ui/", nil)
	if !strings.Contains(metrics, `evenpace_requests_total{model="tiny:latest",outcome="limited"} 3`) || !strings.Contains(page, changed.ID) {
		t.Error("the metrics or the dashboard lack the requests")
	}

	s.Restart(t)
	files, _ := filepath.Glob(filepath.Join(home, "ledger.db*"))
	var stored []byte
	for _, file := range files {
		content, _ := os.ReadFile(file)
		stored = append(stored, content...)
	}
	if !bytes.Contains(stored, []byte(changed.ID)) || strings.Contains(string(stored)+metrics+page, question[:15]) {
		t.Error("the ledger lacks the request, or text of a prompt was kept")
	}
}
