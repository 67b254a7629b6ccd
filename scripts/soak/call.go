package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
)

// timeout is how long a request may take before it counts as hung.
const timeout = 3 * time.Minute

// call is a request, and how its client behaves.
type call struct {
	testclient.Request
	wantStatus int // of a request that is wrong on purpose
	leaveAfter time.Duration
}

func generation(dialect *testclient.Dialect, model string, turns []string, limit int, stream bool) call {
	return call{Request: testclient.Request{Dialect: dialect, Model: model, Turns: slices.Clone(turns), Limit: limit, Stream: stream}}
}

// feature names what the request has besides text.
func (c call) feature() string {
	switch {
	case c.Model == callerModel:
		return "tool call"
	case c.Tools && c.Think:
		return "tools and thinking"
	case c.Tools:
		return "tools"
	case c.Think:
		return "thinking"
	case c.Format:
		return "format"
	}
	return "none"
}

func (c call) String() string {
	return fmt.Sprintf("%s on %s (%s, stream %t)", c.Dialect.Path, c.Model, c.feature(), c.Stream)
}

// send returns a reply whose Err also says what is wrong with a whole answer.
func (c call) send(ctx context.Context, url string) testclient.Reply {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.leaveAfter, timeout))
	defer cancel()
	r := c.Send(ctx, url)
	if r.Answered() {
		r.Err = c.checkAnswer(r)
	}
	return r
}

// checkAnswer relies on the generated models, which say one word a token and never
// stop, so that a token lost or sent twice at a pause shows.
func (c call) checkAnswer(r testclient.Reply) error {
	switch {
	case !slices.Contains(testclient.Generating, c.Dialect):
		return nil
	case c.Model == callerModel:
		return checkToolCall(r)
	case len(r.Calls) > 0, c.Think && r.Text != "", !c.Think && r.Reasoning != "":
		return fmt.Errorf("a part is in the wrong field: text %.80q, reasoning %.80q, calls %.80q", r.Text, r.Reasoning, r.Calls)
	case c.Format && (!strings.HasPrefix(r.Text, `"`) || strings.Count(r.Text, `"`) > 1):
		return fmt.Errorf("it is not the start of one JSON string: %.200q", r.Text)
	}
	pieces := c.pieces(r)
	if len(pieces) != c.Limit || r.Tokens != c.Limit {
		return fmt.Errorf("%d tokens, counted as %d, in place of %d: %.200q", len(pieces), r.Tokens, c.Limit, r.Text+r.Reasoning)
	}
	return nil
}

// pieces splits an answer into its tokens: words, after the quote that opens a format.
func (c call) pieces(r testclient.Reply) []string {
	var pieces []string
	text := r.Text + r.Reasoning
	if c.Format {
		pieces = append(pieces, `"`)
		text = strings.TrimPrefix(text, `"`)
	}
	for word := range strings.FieldsSeq(text) {
		pieces = append(pieces, " "+word)
	}
	return pieces
}

func checkToolCall(r testclient.Reply) error {
	if len(r.Calls) != 1 || r.Calls[0].Name != testclient.ToolName || strings.TrimSpace(r.Text+r.Reasoning) != "" {
		return fmt.Errorf("want one call and nothing else: text %.80q, calls %.200q", r.Text+r.Reasoning, r.Calls)
	}
	var arguments struct{ Text string }
	if json.Unmarshal([]byte(r.Calls[0].Arguments), &arguments) != nil || arguments.Text != strings.Join(noteWords, "") {
		return fmt.Errorf("the call has other arguments than the model's: %.300q", r.Calls[0].Arguments)
	}
	return nil
}
