package profile_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/profile"
	"github.com/evenpace/evenpace/internal/profile/endpoint"
	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// mock is a server whose delays are known, which no real one's are. It follows
// vLLM's API, counts a word as a token, and can be given faults.
type mock struct {
	first, perWord, gap time.Duration // perWord is added to first
	thoughts            int           // tokens of reasoning before the answer
	window              int
	plain               bool // no tokenizer, metrics or profiler
	oneAtATime          bool // and it finishes work whose client has left
	// fault sees the number of each chat, from 1, and may answer in the mock's place.
	fault func(n int, w http.ResponseWriter) (handled bool)
	// slowdown multiplies the gaps of a chat.
	slowdown func(n int) float64
	wrong    bool

	turn          chan struct{}
	mu            sync.Mutex
	chats         int
	queries, hits int
	seen          map[string]bool
	profiler      []string
}

type mockChat struct {
	Messages  []endpoint.Message
	MaxTokens int `json:"max_tokens"`
}

func readChat(r *http.Request) (chat mockChat, text string, tokens int) {
	_ = json.NewDecoder(r.Body).Decode(&chat)
	for _, message := range chat.Messages {
		text += message.Content + " "
	}
	return chat, text, 7 + len(strings.Fields(text))
}

func (m *mock) handler() http.Handler {
	m.turn = make(chan struct{}, 1)
	m.seen = map[string]bool{}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", m.chat)
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		owner := map[bool]string{false: "vllm", true: "someone"}[m.plain]
		fmt.Fprintf(w, `{"data":[{"id":"m","owned_by":%q,"max_model_len":%d}]}`, owner, m.window)
	})
	if m.plain {
		return mux
	}
	mux.HandleFunc("POST /tokenize", func(w http.ResponseWriter, r *http.Request) {
		_, _, tokens := readChat(r)
		fmt.Fprintf(w, `{"count":%d}`, tokens)
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		m.mu.Lock()
		defer m.mu.Unlock()
		for name, value := range map[string]int{results.CacheQueries: m.queries, results.CacheHits: m.hits, "process_cpu_seconds_total": m.chats} {
			fmt.Fprintf(w, "# TYPE %s counter\n%[1]s{engine=\"0\"} %d\n%[1]s{engine=\"1\"} 5\n", name, value)
		}
	})
	for _, path := range []string{"/start_profile", "/stop_profile"} {
		mux.HandleFunc("POST "+path, func(http.ResponseWriter, *http.Request) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.profiler = append(m.profiler, fmt.Sprint(path, " after ", m.chats))
		})
	}
	return mux
}

var hiddenNumber = regexp.MustCompile(`\d{5}`)

func (m *mock) chat(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	chat, text, tokens := readChat(r)
	m.mu.Lock()
	m.chats++
	n := m.chats
	m.queries += tokens
	if m.seen[text] {
		m.hits += tokens
	}
	m.seen[text] = true
	m.mu.Unlock()
	if m.fault != nil && m.fault(n, w) {
		return
	}
	if m.oneAtATime {
		m.turn <- struct{}{}
		defer func() { <-m.turn }()
		began = time.Now()
	}

	answer := strings.Fields(strings.Repeat("word ", 40))
	if number := hiddenNumber.FindString(text); number != "" && !m.wrong {
		answer[0] = number
	}
	gap := m.gap
	if m.slowdown != nil {
		gap = time.Duration(float64(gap) * m.slowdown(n))
	}
	send := func(data string) {
		fmt.Fprintf(w, "data: %s\n\n", data)
		w.(http.Flusher).Flush()
	}
	send(`{"choices":[{"delta":{"role":"assistant","content":""}}]}`)
	count := min(m.thoughts+len(answer), chat.MaxTokens)
	for i := range count {
		time.Sleep(time.Until(began.Add(m.first + m.perWord*time.Duration(tokens) + gap*time.Duration(i))))
		if i < m.thoughts {
			send(`{"choices":[{"delta":{"reasoning_content":"hm "}}]}`)
		} else {
			send(fmt.Sprintf(`{"choices":[{"delta":{"content":"%s "}}]}`, answer[i-m.thoughts]))
		}
	}
	time.Sleep(gap) // the end of the stream is no token
	send(fmt.Sprintf(`{"choices":[{"delta":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`, tokens, count))
	send("[DONE]")
}

// pipes is a network in memory, on which synctest's clock can run.
type pipes struct {
	accepted chan net.Conn
	closed   chan struct{}
	close    sync.Once
}

func (p *pipes) Addr() net.Addr { return &net.UnixAddr{Name: "mock"} }

func (p *pipes) Close() error {
	p.close.Do(func() { close(p.closed) })
	return nil
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case p.accepted <- server:
		return client, nil
	case <-p.closed:
		return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
	}
}

// serve runs the mock inside a synctest bubble.
func (m *mock) serve(t *testing.T) (endpoint.Config, *http.Server) {
	network := &pipes{accepted: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: m.handler()}
	go func() { _ = server.Serve(network) }()
	t.Cleanup(func() {
		server.Close()
		time.Sleep(time.Hour) // on the bubble's clock: answers that were left run out
	})
	return endpoint.Config{URL: "mock.test", Transport: &http.Transport{DialContext: network.dial, DisableKeepAlives: true}}, server
}

// run is a session and what it has emitted.
type run struct {
	*profile.Session
	results.File
	watch func(results.Event)
}

func open(t testing.TB, config endpoint.Config, options profile.Options) *run {
	t.Helper()
	server, err := endpoint.Connect(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	r := &run{watch: func(results.Event) {}}
	options.Emit = func(event results.Event) error {
		r.Events = append(r.Events, event)
		r.watch(event)
		return nil
	}
	r.Session, err = profile.Open(t.Context(), server, options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// report runs scenarios to their end.
func (r *run) report(ctx context.Context, t testing.TB, repeats int, scenarios ...profile.Scenario) report.Report {
	t.Helper()
	var stopped error
	for i := 0; i < len(scenarios) && stopped == nil; i++ {
		stopped = r.Run(ctx, scenarios[i], repeats)
	}
	failure := r.Finish(stopped)
	figures, err := report.New(r.File)
	if err != nil {
		t.Fatal(err)
	}
	if (failure == nil) != (figures.Outcome == report.Pass) {
		t.Errorf("Finish gave %v, and the file says %s", failure, figures.Outcome)
	}
	return figures
}

func (r *run) finished() (events []results.Event) {
	for _, event := range r.Events {
		if event.Kind == results.Finished {
			events = append(events, event)
		}
	}
	return events
}

func (r *run) names() (names []string) {
	for _, event := range r.finished() {
		names = append(names, event.Name)
	}
	return names
}

func figure(t *testing.T, figures report.Report, name string) report.Figure {
	t.Helper()
	for _, f := range figures.Scorecard {
		if f.Name == name {
			return f
		}
	}
	t.Fatalf("the scorecard lacks %s; notes: %q", name, figures.Notes)
	return report.Figure{}
}
