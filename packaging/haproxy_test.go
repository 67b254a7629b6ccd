package packaging

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

type object = map[string]any

// cluster is haproxy.cfg, with only its addresses changed, before two real servers.
type cluster struct {
	t     *testing.T
	url   string
	boxes map[string]*testprocess.Server
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func startCluster(t *testing.T) *cluster {
	haproxy := testkit.Program(t, "haproxy", "/usr/sbin/haproxy")
	c := &cluster{t: t, boxes: map[string]*testprocess.Server{}}
	binary, err := testprocess.Build(t.TempDir())
	c.must(err)
	shipped, err := os.ReadFile("haproxy.cfg")
	c.must(err)
	config := string(shipped)
	readdress := func(from, to string) {
		if !strings.Contains(config, from) {
			t.Fatalf("haproxy.cfg no longer has %s", from)
		}
		config = strings.Replace(config, from, to, 1)
	}
	for i := 1; i <= 2; i++ {
		box, err := testprocess.New(binary, t.TempDir(), "EVENPACE_THREADS=1", "EVENPACE_PARALLEL=8")
		c.must(err)
		t.Cleanup(box.Close)
		_, err = box.AddModel("tiny", testmodel.Spec{})
		c.must(err)
		c.must(box.Start(t.Context()))
		c.boxes[fmt.Sprint("box", i)] = box
		readdress(fmt.Sprintf("192.0.2.%d:11434", i), box.Address)
	}
	port, err := process.FreePort()
	c.must(err)
	front := "127.0.0.1:" + port
	c.url = "http://" + front
	readdress("127.0.0.1:11434", front)
	path := filepath.Join(t.TempDir(), "haproxy.cfg")
	c.must(os.WriteFile(path, []byte(config), 0o600))
	proxy, err := process.Start(process.Spec{Path: haproxy, Args: []string{"-db", "-f", path}, Output: t.Output()})
	c.must(err)
	t.Cleanup(proxy.Kill)
	c.must(testprocess.Await(t.Context(), proxy, func(context.Context) error {
		connection, err := net.Dial("tcp", front)
		if err == nil {
			connection.Close()
		}
		return err
	}))
	return c
}

func (c *cluster) post(ctx context.Context, path, name string, body object) (*http.Response, error) {
	encoded, _ := json.Marshal(body)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, c.url+path, bytes.NewReader(encoded))
	request.Header.Set("Content-Type", "application/json")
	if name != "" {
		request.Header.Set("X-Conversation-Id", name)
	}
	return http.DefaultClient.Do(request)
}

// conversation is one client's chat. All have the same system prompt.
type conversation struct {
	path, name string
	shape      func(system string, turns []object) object
	turns      []object
	box        string
}

// turn sends the next message, and returns what the answering server recorded.
func (c *cluster) turn(chat *conversation, seed int) diagnose.Tokens {
	c.t.Helper()
	chat.turns = append(chat.turns, object{"role": "user", "content": testmodel.Words(seed, 100)})
	body := chat.shape("You are \"brief\".\n", chat.turns)
	body["model"] = "tiny"
	response, err := c.post(c.t.Context(), chat.path, chat.name, body)
	c.must(err)
	defer response.Body.Close()
	if reply, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		c.t.Fatalf("%s: %s %s %v", chat.path, response.Status, reply, err)
	}
	chat.turns = append(chat.turns, object{"role": "assistant", "content": testmodel.Words(-seed, 4)})
	chat.box = response.Header.Get("X-Served-By")
	var e diagnose.Explanation
	c.must(c.boxes[chat.box].Get(c.t.Context(), "/evenpace/v1/requests/"+response.Header.Get("X-Request-Id"), &e))
	return e.Tokens
}

func conversations() []*conversation {
	withSystem := func(system string, turns []object) object {
		return object{"messages": append([]object{{"role": "system", "content": system}}, turns...), "max_tokens": 4, "options": object{"num_predict": 4}}
	}
	return []*conversation{
		{path: "/api/chat", shape: withSystem},
		{path: "/v1/chat/completions", shape: withSystem},
		{path: "/v1/chat/completions", shape: withSystem, name: "named by its client"},
		{path: "/v1/responses", shape: func(system string, turns []object) object {
			return object{"instructions": system, "input": turns, "max_output_tokens": 16}
		}},
		{path: "/v1/messages", shape: func(system string, turns []object) object {
			// Clients mark the last message for caching, which turns its text into blocks.
			last := len(turns) - 1
			marked := object{"role": "user", "content": []object{{"type": "text", "text": turns[last]["content"], "cache_control": object{"type": "ephemeral"}}}}
			return object{"system": system, "messages": append(turns[:last:last], marked), "max_tokens": 4}
		}},
	}
}

func TestHAProxy(t *testing.T) {
	c := startCluster(t)
	chats := conversations()
	seed := 0
	// round gives each chat a turn. Their number is odd, so taking the servers in rotation would move them all.
	round := func(title string, wantMove func(box string) bool) {
		var read, cached int
		for _, chat := range chats {
			before := chat.box
			seed++
			tokens := c.turn(chat, seed)
			read += tokens.Read
			cached += tokens.Cached
			if moved := chat.box != before; moved != wantMove(before) || !moved && tokens.Read > 150 {
				t.Errorf("%s: %s went from %q to %q, which read %d tokens of %d", title, chat.path, before, chat.box, tokens.Read, tokens.Prompt)
			}
		}
		t.Logf("%s: %d tokens read, %d cached", title, read, cached)
	}
	stay := func(string) bool { return false }

	round("first turn", func(string) bool { return true })
	if chats[0].box == chats[1].box {
		t.Error("new conversations are not spread over the servers")
	}
	round("second turn", stay)
	round("third turn", stay)
	leavingStopsTheWork(c)

	dead := chats[0].box
	c.boxes[dead].Kill()
	round("after a kill", func(box string) bool { return box == dead })
	round("the turn after", stay)
}

// leavingStopsTheWork leaves before any byte of the response, which a proxy does not pass on by default.
func leavingStopsTheWork(c *cluster) {
	ctx, leave := context.WithCancel(c.t.Context())
	defer leave()
	go func() {
		body := object{"model": "tiny", "prompt": "abc", "max_tokens": 7000, "temperature": 0}
		if response, err := c.post(ctx, "/v1/completions", "", body); err == nil {
			response.Body.Close()
		}
	}()
	var busy *testprocess.Server
	c.must(testprocess.Await(ctx, c.boxes["box1"].Process, func(ctx context.Context) error {
		for _, box := range c.boxes {
			if status, err := box.Status(ctx); err == nil && status.Models[0].Running > 0 {
				busy = box
				return nil
			}
		}
		return errors.New("no server is at work")
	}))
	leave()
	var e diagnose.Explanation
	c.must(testprocess.Await(c.t.Context(), busy.Process, func(ctx context.Context) error {
		if err := busy.Get(ctx, "/evenpace/v1/requests/latest", &e); err != nil || e.Route != "/v1/completions" {
			return errors.Join(errors.New("the request has not ended"), err)
		}
		return nil
	}))
	if e.Outcome != timing.Cancelled {
		c.t.Errorf("an abandoned request was %s after %d tokens", e.Outcome, e.Tokens.Answer)
	}
}
