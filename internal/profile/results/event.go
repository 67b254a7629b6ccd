// Package results is the file that a profile run writes: one JSON event a line.
package results

import (
	"math"
	"regexp"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Version is the newest format that this package reads, and the one it writes.
// An event without a version is of version 1.
const Version = 1

// Kind is what an event tells.
type Kind string

// The kinds of event.
const (
	Started  Kind = "REQUEST_START"
	Finished Kind = "RESULT"
	Skipped  Kind = "SKIPPED" // the server cannot do a part of the run
	Passed   Kind = "PROFILE_SUITE_PASS"
	Failed   Kind = "PROFILE_SUITE_FAIL"
)

// Event is one line. Started has a Request; Finished has a Result too.
type Event struct {
	Label string  `json:"label"`
	Time  float64 `json:"time"` // Unix seconds
	Kind  Kind    `json:"event"`
	*Request
	*Result
	Reason  string `json:"reason,omitempty"` // of Skipped and Failed
	Version int    `json:"version"`

	Line int `json:"-"` // where it was read
}

// Request is what is known before a request is sent.
type Request struct {
	Name      string        `json:"name"`
	Traced    bool          `json:"profile"` // the server's own profiler was on
	Preflight int           `json:"prompt_tokens_preflight"`
	Estimated bool          `json:"prompt_tokens_estimated,omitempty"` // Preflight is not from a tokenizer
	Server    timing.Server `json:"server,omitempty"`
	Model     string        `json:"model,omitempty"`
	Scenario  string        `json:"scenario,omitempty"` // empty in the default suite
	// Round is the repeat of the scenario that the request belongs to.
	Round int `json:"round,omitempty"`
	// Concurrency is how many requests the scenario kept running, if it set that.
	Concurrency int `json:"concurrency,omitempty"`
}

// Result is what came back. A nil time was never reached.
type Result struct {
	Correct      bool               `json:"correct"`
	Content      string             `json:"content"`
	FinishReason string             `json:"finish_reason"`
	Usage        Usage              `json:"usage"`
	MaxTokens    int                `json:"max_tokens"`
	PromptSHA256 string             `json:"prompt_sha256"`
	OutputSHA256 string             `json:"output_sha256"` // of reasoning and content
	FirstToken   *float64           `json:"ttft_s"`
	FirstContent *float64           `json:"first_content_s"`
	Elapsed      float64            `json:"elapsed_s"`
	DecodeRate   *float64           `json:"decode_tps_approx"`
	MetricsDelta map[string]float64 `json:"metrics_delta"`

	GapsMS    []float64 `json:"gaps_ms,omitempty"` // between chunks that held tokens
	Load      float64   `json:"load_s,omitempty"`  // the server's own figure
	Rest      *float64  `json:"rest_s,omitempty"`  // from leaving until the engine was idle
	RequestID string    `json:"request_id,omitempty"`
	Error     string    `json:"error,omitempty"`
}

// Left is the FinishReason of a request that the client left on purpose.
const Left = "abandoned"

// Usage is the server's token counts, in OpenAI's shape.
type Usage struct {
	PromptTokens     int                `json:"prompt_tokens"`
	TotalTokens      int                `json:"total_tokens"`
	CompletionTokens int                `json:"completion_tokens"`
	Prompt           *PromptDetails     `json:"prompt_tokens_details,omitempty"`
	Completion       *CompletionDetails `json:"completion_tokens_details,omitempty"`
	// Estimated is true where the server gave no counts, and chunks were counted.
	Estimated bool `json:"estimated,omitempty"`
}

// PromptDetails is present where the server says what it had cached.
type PromptDetails struct {
	CachedTokens int `json:"cached_tokens"`
}

// CompletionDetails is present where the server counts reasoning apart.
type CompletionDetails struct {
	ReasoningTokens int `json:"reasoning_tokens"`
}

var repeatNumber = regexp.MustCompile(`-\d+$`)

// Case is the name without its repeat number. Traced requests have none.
func (r *Request) Case() string {
	if r.Traced {
		return r.Name
	}
	return repeatNumber.ReplaceAllString(r.Name, "")
}

// The counters in which vLLM tells its prompt tokens, and those it had cached.
const (
	CacheQueries = "vllm:prefix_cache_queries_total"
	CacheHits    = "vllm:prefix_cache_hits_total"
)

// CachedTokens is how much of the prompt the server did not read again, from
// its answer or else from vLLM's counters.
func (r *Result) CachedTokens() (n int, known bool) {
	if r.Usage.Prompt != nil {
		return r.Usage.Prompt.CachedTokens, true
	}
	// The counters are the whole server's: they are this request's only where
	// they saw nothing but its prompt.
	queries := r.MetricsDelta[CacheQueries]
	if queries == 0 || int(queries) != r.Usage.PromptTokens {
		return 0, false
	}
	return int(r.MetricsDelta[CacheHits]), true
}

// At is Time as a time.
func (e Event) At() time.Time { return time.UnixMicro(int64(math.Round(e.Time * 1e6))) }
