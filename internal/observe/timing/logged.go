package timing

import "time"

// Server is the program that a history is of. Fixes are given in its settings.
type Server string

// The servers.
const (
	Evenpace       Server = "evenpace"
	Ollama         Server = "Ollama"
	LlamaServer    Server = "llama-server"
	LlamaCppPython Server = "llama-cpp-python"
	Jan            Server = "Jan"
	LlamaSwap      Server = "llama-swap"
	VLLM           Server = "vLLM"
	Endpoint       Server = "a profiled endpoint"
)

// The kinds of event that only other servers' logs show.
const (
	LoadAborted  Kind = "load-aborted"  // the client left, and the load was thrown away
	WaitedVRAM   Kind = "waited-vram"   // for the last model's GPU memory to come free
	OutOfMemory  Kind = "out-of-memory" // a model was refused for want of memory
	PromptCut    Kind = "prompt-cut"    // to make it fit
	ContextShift Kind = "context-shift" // old tokens were dropped in the middle of an answer
	TooLong      Kind = "too-long"      // a prompt was refused
	KVFull       Kind = "kv-full"       // work was retried or preempted for want of KV cache
	TurnedAway   Kind = "turned-away"   // a request found no free slot
	Idled        Kind = "idled"         // Duration is how long a loaded model did nothing
)

// MissUnused is for a log that shows a cached prefix going unused, and not why.
const MissUnused Miss = "unused"

// Reconfigured is the reason for a load that a request's options forced. The
// event's Detail says which.
const Reconfigured Reason = "reconfigured"

// History is what one server did, each list in order of time.
type History struct {
	Server  Server
	Records []Record
	Events  []Event

	// The rest is filled in only from a log. Its times are the server's wall
	// clock read as UTC, and zero where it shows none.

	File    string
	Version string
	// Access holds the requests of an access log, which shows how long each
	// client waited but no tokens. Records then has the engine's view of the
	// same requests, if the log shows that too.
	Access    []Record
	Intervals []Interval
	Requests  int // inference requests, whether or not they were timed
	Polls     int // health checks and listings
	FirstPoll Quote
}

// Quote is a place in a log. Its text is rebuilt from known phrases and their
// numbers, so it cannot hold a prompt, a key or an address.
type Quote struct {
	Line int
	Text string
}

// Weight is how many values one stands for where a huge log was thinned out.
type Weight int

// Count is the weight as a number of values; the zero Weight is one.
func (w Weight) Count() int { return max(1, int(w)) }

// LoggedRecord is what only a record read from a log has.
type LoggedRecord struct {
	Line   int
	Text   string
	Weight Weight
	Run    int // counts the server's loads up to this request
	Order  int // its place in time among records and events; the lines may be in another order

	// BesidePrompts is the part of Answer during which other slots read prompts.
	// Unlike Shared, it comes without the tokens that arrived meanwhile.
	BesidePrompts time.Duration
	AfterLeaving  time.Duration // work done after the client had left
	Shifts        int           // times that the context filled up during the answer

	// What the log implies without stating it.
	DepthGuessed, QueueGuessed, RereadGuessed bool
	// ChanceMatch marks a request whose length would also fit as the turn before
	// an earlier request, which it cannot be. The number of these shows how often
	// RereadGuessed, which goes by lengths too, is set by chance.
	ChanceMatch bool
}

// LoggedEvent is what only an event read from a log has.
type LoggedEvent struct {
	Line   int
	Text   string
	Weight Weight
	Order  int

	Tokens, Limit int // of PromptCut and TooLong

	// Of a load. A zero figure is one that the log does not show.
	Bytes, FreeRAM        int64
	FreeVRAM, EarlierVRAM int64 // now, and when this model last fitted whole
	CPUs                  int
	GPUGuessed            bool // GPUExpected rests on an error message alone
	Ready, Placement      Quote
	GPUError, ThreadCount Quote
	SlowBuild             Quote // a line that shows a build without optimizations
}

// Interval is one of the periodic reports of a server that logs totals
// instead of requests.
type Interval struct {
	Quote
	Weight Weight
	Run    int
	At     time.Time // its end
	Length time.Duration

	PromptRate, AnswerRate    float64 // tokens a second, over all requests
	Running, Waiting, Swapped int     // at its end
	KVUse                     float64 // from 0 to 1
	// Steady says that about as many requests ran throughout, so that
	// AnswerRate can be shared out among them.
	Steady bool
	Depth  int // tokens held for each running request
}
