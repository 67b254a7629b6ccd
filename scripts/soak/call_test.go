package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// The soak proves nothing unless it can tell a bad ending from a good one.
func TestEndingsAreToldApart(t *testing.T) {
	const word, heartbeat = `data: {"choices":[{"text":" abc"}]}` + "\n\n", `data: {"choices":[{"text":""}]}` + "\n\n"
	usage := func(n int) string { return fmt.Sprintf(`data: {"usage":{"completion_tokens":%d}}`+"\n\n", n) }
	done := usage(2) + "data: [DONE]\n\n"
	for name, test := range map[string]struct {
		stream          string
		refused, broken bool
	}{
		"whole":             {stream: word + word + done},
		"with heartbeats":   {stream: heartbeat + word + ": ping\n\n" + word + done},
		"a clear error":     {stream: word + `data: {"error":{"message":"try again"}}` + "\n\n", refused: true},
		"no end":            {stream: word + word + usage(2), broken: true},
		"a token lost":      {stream: word + done, broken: true},
		"a token twice":     {stream: word + word + word + done, broken: true},
		"a wrong count":     {stream: word + word + usage(1) + "data: [DONE]\n\n", broken: true},
		"a line cut in two": {stream: word + word[:20] + "\n" + word + done, broken: true},
		"nothing":           {broken: true},
	} {
		c := generation(testclient.Completions, "m", []string{"hello"}, 2, true)
		r := c.Read(strings.NewReader(test.stream))
		if r.Answered() {
			r.Err = c.checkAnswer(r)
		}
		if (r.Refusal != "") != test.refused || (r.Err != nil) != test.broken {
			t.Errorf("%s: %v", name, r)
		}
	}
}

func TestOnlyOneWholeCallPasses(t *testing.T) {
	whole := testclient.Call{Name: testclient.ToolName, Arguments: `{"text": "` + strings.Join(noteWords, "") + `"}`}
	half := testclient.Call{Name: whole.Name, Arguments: whole.Arguments[:20]}
	closedEarly := testclient.Call{Name: whole.Name, Arguments: half.Arguments + `"}`}
	if err := checkToolCall(testclient.Reply{Calls: []testclient.Call{whole}}); err != nil {
		t.Error(err)
	}
	for _, calls := range [][]testclient.Call{nil, {whole, whole}, {half}, {half, whole}, {closedEarly}} {
		if checkToolCall(testclient.Reply{Calls: calls}) == nil {
			t.Errorf("%q passed", calls)
		}
	}
}

func TestTheColdEngineNoticesAnotherContext(t *testing.T) {
	cold, err := startBare(t.Context(), testengine.Path(t), testmodel.New(t, models[mainModel]))
	if err != nil {
		t.Fatal(err)
	}
	defer cold.Close()
	ending := testmodel.Words(1, 100)
	c := generation(testclient.Completions, mainModel, []string{testmodel.Words(2, 100), ending}, 40, false)
	right := sample{c, c.send(t.Context(), cold.URL)}
	if _, err := right.compare(t.Context(), cold); err != nil || !right.reply.Answered() {
		t.Fatalf("the engine's own answer: %v; %v", err, right.reply)
	}
	// As if another conversation's KV cache had been restored in place of the first half.
	wrong := right
	wrong.Turns = []string{testmodel.Words(3, 100), ending}
	if _, err := wrong.compare(t.Context(), cold); !errors.Is(err, errWrongToken) {
		t.Errorf("an answer to another prompt: %v", err)
	}
}
