// Package infer is the vocabulary of a request: what a client asks for, what
// streams back, and how it can fail. Every API dialect translates to and from
// these types, and none of them knows about engines.
package infer

import (
	"encoding/json"
	"slices"
	"time"
)

// Call identifies one inference request, whatever its kind.
type Call struct {
	ID    string // the X-Request-Id of the response
	Route string // the HTTP path, for the record
	// Tenant is an opaque digest of the caller's API key, empty without keys.
	// Cached state never crosses from one tenant to another.
	Tenant string
	Model  string
	// KeepAlive is how long the model stays resident afterwards. Nil means the
	// server's setting, and a negative value means for ever.
	KeepAlive *time.Duration
}

// Request asks for generated text. It is a chat when Completion is nil.
type Request struct {
	Call

	Messages   []Message
	Completion *Completion
	// Template is a Go template to use for this request in place of the model's.
	Template string
	// Context is Ollama's "context": token ids whose text precedes the prompt.
	Context []int32
	// WantContext asks for Result.Context.
	WantContext bool

	Tools []Tool
	// DeferredTools names those of Tools that a message describes, once the model
	// has searched for them. Listing them too would change the prompt's start.
	DeferredTools []string
	ToolChoice    ToolChoice
	Format        *Format
	Think         Think
	Options       Options
	// Defaults are the dialect's own. They count only where neither Options nor
	// the model says anything.
	Defaults Options
	// TemplateArguments are further variables for a Jinja template.
	TemplateArguments map[string]json.RawMessage

	Logprobs    bool
	TopLogprobs int

	// A prompt that does not fit is a TooLong error, unless one of these makes
	// it fit. DropTurns allows a chat's oldest turns to be dropped. Truncate
	// allows the middle of a last message or a raw prompt to be cut.
	DropTurns, Truncate bool

	// Unstreamed is true where the client gets the answer only once it is whole.
	// One that cannot be continued can then be begun again.
	Unstreamed bool

	// Rewrites names what was changed in the request to keep its prefix
	// stable, such as "billing-line", for the record.
	Rewrites []string
}

// HasImages reports whether any message carries an image.
func (r *Request) HasImages() bool {
	for _, m := range r.Messages {
		if len(m.Images) > 0 {
			return true
		}
	}
	return false
}

// ListedTools returns the tools that the prompt should list. The model may call
// all of Tools. Templates teach how to call only with a list, so it is never
// emptied, and a tool that the answer must call is always in it.
func (r *Request) ListedTools() []Tool {
	listed := slices.DeleteFunc(slices.Clone(r.Tools), func(tool Tool) bool {
		return slices.Contains(r.DeferredTools, tool.Name) && tool.Name != r.ToolChoice.Name
	})
	if len(listed) == 0 {
		return r.Tools
	}
	return listed
}

// Completion is a prompt that no chat template touches.
type Completion struct {
	Text   string
	Tokens []int32 // in place of Text
	Suffix string  // when set, the model fills in between Text and Suffix
}

// Role is the author of a message.
type Role string

// The roles that chat templates know.
const (
	System    Role = "system"
	User      Role = "user"
	Assistant Role = "assistant"
	ToolRole  Role = "tool"
)

// Message is one turn of a chat. A final Assistant message is continued.
type Message struct {
	Role       Role
	Content    string
	Reasoning  string
	Images     []Image
	ToolCalls  []ToolCall
	ToolCallID string // on a tool's result: the call that it answers
	ToolName   string
}

// Image is an encoded picture. It is always bytes, never a URL or a path.
type Image struct {
	Data []byte
	At   int // the byte offset in the message's Content where it stands
}

// Tool is a function that the model may call.
type Tool struct {
	Name        string
	Description string
	Parameters  json.RawMessage // a JSON schema, in the client's key order
}

// ToolCall is a call that the model made.
type ToolCall struct {
	ID        string
	Name      string
	Arguments string // JSON text, in the order it was written
}

// ToolMode says whether the model must call a tool.
type ToolMode string

// The tool modes.
const (
	ToolsAuto     ToolMode = ""
	ToolsNone     ToolMode = "none"
	ToolsRequired ToolMode = "required"
)

// ToolChoice constrains tool calls. The zero value leaves it to the model.
type ToolChoice struct {
	Mode   ToolMode
	Name   string // with ToolsRequired: the one tool to call
	Single bool   // at most one call in the answer
}

// Format constrains the answer to JSON, or to a grammar.
type Format struct {
	Schema  json.RawMessage // empty allows any object
	Grammar string          // GBNF, in place of Schema
}

// Think controls reasoning. The zero value is the model's default. Its budget
// is Options.ThinkingBudget, since a model's parameters may set that too.
type Think struct {
	Enabled *bool
	Effort  string // "low", "medium", "high" or "max"
	// Strict makes asking a model that cannot think an error; otherwise the
	// wish is ignored.
	Strict bool
}

// EmbedRequest asks for one vector per input.
type EmbedRequest struct {
	Call
	Inputs       []Completion // Text or Tokens
	Truncate     bool         // cut an input's tail, instead of a TooLong error
	ContextLimit int          // num_ctx: the most tokens in an input, when above 0
	Dimensions   int          // keep only this many, when above 0
	Normalize    bool         // scale to unit length, after cutting to Dimensions
}

// RerankRequest asks how relevant each document is to a query.
type RerankRequest struct {
	Call
	Query     string
	Documents []string
	Truncate  bool // cut a document's tail, instead of a TooLong error
}
