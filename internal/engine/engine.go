// Package engine says what evenpace needs from a program that runs a model.
// Only the pool starts and stops one; a runner drives it in between.
package engine

import (
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
)

// ErrLost is in the chain of an error that means the engine went away under a
// call. A refusal by a working engine is an *infer.Error.
var ErrLost = errors.New("lost the engine")

// ErrPoolFull is in the chain of an error that means the KV pool ran out under a call.
var ErrPoolFull = errors.New("the engine's KV pool is full")

// Engine is a loaded model. Its methods are safe for concurrent use.
type Engine interface {
	Info() Info

	// Generate streams an answer. It calls emit on the caller's goroutine for
	// every sign of progress, so emit must not block.
	Generate(ctx context.Context, job Job, emit func(Progress)) (Outcome, error)
	// Embed returns a vector per input, as the model gives it, and the tokens read.
	Embed(ctx context.Context, inputs []infer.Completion) ([][]float32, int, error)
	// Rerank returns a score per document, and the tokens read.
	Rerank(ctx context.Context, query string, documents []string) ([]float64, int, error)
	Tokenize(ctx context.Context, text string, addSpecial bool) ([]int32, error)
	Detokenize(ctx context.Context, tokens []int32) (string, error)

	// Ping is for when a stream has gone quiet. A frozen engine does not
	// answer it. The number changes whenever tokens were made, even ones held
	// back from the stream; it is constant where the engine cannot tell.
	Ping(ctx context.Context) (int64, error)

	// Done is closed when the engine's process ends, and Err then says how.
	// It is nil for an engine whose process is not ours.
	Done() <-chan struct{}
	Err() error
	// Stop ends the process tree, even a frozen one, and waits for it.
	Stop()
}

// Sleeper is an engine that can give up its device memory without ending.
type Sleeper interface {
	// Sleep fails where the engine turns out not to support it; it is then stopped.
	Sleep(ctx context.Context) error
	Wake(ctx context.Context) error
}

// Slotted is an engine that lets us decide what each of its slots holds. Without
// it, requests go straight through and the engine schedules them itself.
type Slotted interface {
	// Render returns the prompt that Generate would make of a chat.
	Render(ctx context.Context, req *infer.Request) (string, error)
	// Traits says which forms of a chat Render takes.
	Traits(ctx context.Context) (chattemplate.Traits, error)
	// ImageTokens returns how many tokens an image takes in a prompt. It fails on
	// a build that cannot tell.
	ImageTokens(ctx context.Context, image []byte) (int, error)
	// Transcript returns what a slot is generating, or last generated to its end,
	// as the model wrote it: with the markup of reasoning and tool calls. The
	// count of its tokens may be zero, for unknown.
	Transcript(ctx context.Context, slot int) (text string, tokens int, err error)
	// Prefill makes a slot hold exactly tokens, reusing what it can.
	Prefill(ctx context.Context, slot int, tokens []int32, progress func()) (Outcome, error)
	// PrefillImages is Prefill for a text with images in it.
	PrefillImages(ctx context.Context, slot int, text string, images []infer.Image, progress func()) (Outcome, error)
	// Save writes a slot to a file in the conversations folder, and Restore
	// reads one back. Both return how many tokens the file holds.
	Save(ctx context.Context, slot int, file string) (int, error)
	Restore(ctx context.Context, slot int, file string) (int, error)
	// Erase leaves nothing of a slot's conversation behind.
	Erase(ctx context.Context, slot int) error
}

// Info is what is known of an engine once it is ready. Zero is unknown.
type Info struct {
	PID int
	// Setup names the weights, build and placement: speeds compare within one.
	Setup string
	// Layout names all that a saved conversation depends on. It is empty where
	// the engine cannot save one.
	Layout string
	// SavesCheckpoints is true where a saved slot keeps its checkpoints.
	SavesCheckpoints bool
	// ContinuesChats is true where it takes a Job with Said.
	ContinuesChats bool
	// ImageMarker stands for an image in what Render returns.
	ImageMarker string

	Window   int // the most that one conversation may hold
	KVTokens int // what all slots share
	Slots    int
	Threads  int

	Layers, GPULayers int
	// GPUShare is how much of the weights that could be on a GPU is there, from 0
	// to 1. It is below 1 with every layer there, if experts are on the CPU.
	GPUShare float64
	// Devices is what it took of each GPU, in bytes, by its own account.
	Devices map[string]int64
	// Checkpoints is how many each slot keeps.
	Checkpoints int
	// Warnings are for the user, about how it was started.
	Warnings []string
	// Measured is what an engine that sizes itself was seen to take.
	Measured Memory
}

// Job is one answer to generate.
type Job struct {
	// Request is a chat for the engine's own template, or a Completion.
	Request *infer.Request
	// Images stand in the text of a Completion.
	Images []infer.Image
	// Markers are special tokens that a Completion's answer must show as text.
	Markers []string
	// Said is set where the chat's last message is an answer to go on with,
	// whatever it has of reasoning, a format or a tool call. It is the reasoning
	// and text of it that must not come again. Tool calls come from their start.
	Said *infer.Message
	// Endless asks for all of MaxTokens, where the engine can.
	Endless bool
	// MaxTokens replaces the request's own limit. Zero leaves it to the engine.
	MaxTokens int
	Slot      int
}

// Progress is a step of an answer. Its Event is empty while the prompt is read.
type Progress struct {
	infer.Event
	Tokens int // of the answer so far
	// CachedTokens is how much of the prompt was reused, once the engine says.
	CachedTokens int
	// AtLimit marks the last step of an answer that reached its limit. It may have
	// what a parser had held back, such as the first marks of a tool call.
	AtLimit bool
}

// Outcome is the engine's account of a finished call. Zero is unknown.
type Outcome struct {
	Finish   infer.Finish
	StopWord string

	PromptTokens int // cached ones included
	CachedTokens int
	AnswerTokens int
	Prompt       time.Duration
	Speculative  bool // some of its tokens were drafted
}
