//go:build unix

package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// complete returns the id of a finished request.
func complete(s *testprocess.Server, prompt string) (string, error) {
	body, _ := json.Marshal(map[string]any{"model": "tiny", "prompt": prompt, "max_tokens": 4})
	response, err := http.Post(s.URL+"/v1/completions", "application/json", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", s.URL, response.Status)
	}
	return response.Header.Get("X-Request-Id"), nil
}

func TestTwoServersShareAHome(t *testing.T) {
	const chats = 6 // more than a server's slots, so that both save while they work
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	binary, err := testprocess.Build(dir)
	must(err)
	var servers [2]*testprocess.Server
	for i := range servers {
		servers[i], err = testprocess.New(binary, dir, "EVENPACE_THREADS=1", "EVENPACE_WATCHDOG=false")
		must(err)
		t.Cleanup(servers[i].Close)
	}
	_, err = servers[0].AddModel("tiny", testmodel.Spec{})
	must(err)

	// Both start, work and stop at once. In the second round they have swapped conversations.
	var ids [len(servers) * chats]string
	for round := range 2 {
		var both errgroup.Group
		for i, s := range servers {
			both.Go(func() (err error) {
				if err := s.Start(t.Context()); err != nil {
					return err
				}
				for chat := (i + round) % 2; chat < len(ids) && err == nil; chat += 2 {
					ids[chat], err = complete(s, testmodel.Words(chat, 1500)+" "+testmodel.Words(100+round, 20))
				}
				s.Stop(time.Minute)
				return err
			})
		}
		must(both.Wait())
	}

	history, err := ledger.Read(servers[0].Home, 100)
	must(err)
	cached := map[string]int{}
	for _, r := range history.Records {
		cached[r.ID] = r.CachedTokens
	}
	if len(cached) != 2*len(ids) {
		t.Errorf("the ledger has %d requests of %d", len(cached), 2*len(ids))
	}
	for chat, id := range ids {
		if cached[id] < 1400 {
			t.Errorf("chat %d had %d tokens from the other server", chat, cached[id])
		}
	}
}
