package client

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/models/pull"
)

type object = map[string]any

// Capabilities says what a model can do, such as "completion" or "embedding".
func (c *Client) Capabilities(ctx context.Context, model string) ([]string, error) {
	var shown struct{ Capabilities []string }
	err := c.call(ctx, "/api/show", object{"model": model}, &shown)
	return shown.Capabilities, err
}

// Model is an entry of the server's list.
type Model struct {
	Name, Digest string
	Details      struct {
		ContextLength int `json:"context_length"`
	}
}

// Models lists the server's models.
func (c *Client) Models(ctx context.Context) ([]Model, error) {
	var list struct{ Models []Model }
	err := c.Get(ctx, "/api/tags", &list)
	return list.Models, err
}

// Pull has the server download a model.
func (c *Client) Pull(ctx context.Context, model string, progress func(pull.Event)) error {
	response, err := c.send(ctx, "/api/pull", object{"model": model})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return stream(ctx, response, func(event pull.Event) (bool, error) {
		progress(event)
		return event.Status == pull.Success, nil
	})
}

// Call names a model, and how long it should stay loaded afterwards.
type Call struct {
	Model     string `json:"model"`
	KeepAlive string `json:"keep_alive,omitempty"`
}

// Load returns once the model is ready.
func (c *Client) Load(ctx context.Context, call Call) error {
	return c.call(ctx, "/api/generate", call, &struct{}{})
}

// Unload puts a model on standby.
func (c *Client) Unload(ctx context.Context, model string) error {
	return c.Load(ctx, Call{Model: model, KeepAlive: "0s"})
}

// Embed returns a text's vector.
func (c *Client) Embed(ctx context.Context, call Call, text string) ([]float32, error) {
	request := struct {
		Call
		Input string `json:"input"`
	}{call, text}
	var reply struct{ Embeddings [][]float32 }
	if err := c.call(ctx, "/api/embed", request, &reply); err != nil {
		return nil, err
	}
	if len(reply.Embeddings) != 1 {
		return nil, errors.New("the server sent no vector")
	}
	return reply.Embeddings[0], nil
}

// Message is a turn of a chat, or a piece of one.
type Message struct {
	Role     string   `json:"role"`
	Content  string   `json:"content"`
	Thinking string   `json:"thinking,omitempty"`
	Images   [][]byte `json:"images,omitempty"`
}

// Chat is a request for the next turn, as /api/chat takes it.
type Chat struct {
	Call
	Messages []Message       `json:"messages"`
	Format   json.RawMessage `json:"format,omitempty"`
	Think    any             `json:"think,omitempty"`
	Options  map[string]any  `json:"options,omitempty"`
}

// Answer is a whole turn and what it took.
type Answer struct {
	RequestID    string        `json:"request_id"`
	DroppedTurns int           `json:"dropped_turns,omitempty"` // messages left out to make the chat fit
	Message      Message       `json:"message"`
	Done         bool          `json:"done"`
	Reason       string        `json:"done_reason"`
	Total        time.Duration `json:"total_duration"`
	Load         time.Duration `json:"load_duration"`
	PromptTokens int           `json:"prompt_eval_count"`
	CachedTokens int           `json:"prompt_eval_cached_count"`
	Prompt       time.Duration `json:"prompt_eval_duration"`
	AnswerTokens int           `json:"eval_count"`
	Answer       time.Duration `json:"eval_duration"`
}

// Chat streams a turn to piece, whose error ends it. With an error, the
// Answer's Message holds what had been said.
func (c *Client) Chat(ctx context.Context, chat Chat, piece func(Message) error) (Answer, error) {
	response, err := c.send(ctx, "/api/chat", chat)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	var answer Answer
	var content, thinking strings.Builder
	err = stream(ctx, response, func(line Answer) (bool, error) {
		answer = line
		content.WriteString(line.Message.Content)
		thinking.WriteString(line.Message.Thinking)
		return line.Done, piece(line.Message)
	})
	answer.RequestID = response.Header.Get("X-Request-Id")
	answer.Message = Message{Role: "assistant", Content: content.String(), Thinking: thinking.String()}
	return answer, err
}
