package llamacpp

import (
	"context"
	"encoding/json"
	"regexp"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
)

// rejectedAnswer is how the builds say that their parser did not take an answer.
var rejectedAnswer = regexp.MustCompile(`^Failed to parse input|^The model produced output that does not match`)

// unparsed ends an answer that the engine's parser rejected, by sending as text
// the part that the parser held back.
func (e *Engine) unparsed(ctx context.Context, job engine.Job, sent *delivered, outcome engine.Outcome, emit func(engine.Progress)) (engine.Outcome, error) {
	slot, err := e.slot(ctx, job.Slot)
	if err != nil {
		return outcome, err
	}
	// Unless this answer came to its end, the slot may show an earlier one.
	if slot.Answer == nil || len(slot.Next) == 0 || slot.Next[0].GoesOn {
		return outcome, infer.Errorf(infer.Interrupted, "the engine could not parse the model's answer, and did not keep it; send the request again")
	}
	output := *slot.Answer
	if job.Said != nil {
		continued := job.Request.Messages[len(job.Request.Messages)-1]
		output = continued.Reasoning + continued.Content + output
	}
	rest := sent.restOf(output)
	outcome.Finish = infer.FinishStop
	outcome.AnswerTokens = max(outcome.AnswerTokens, slot.Next[0].Decoded)
	if outcome.PromptTokens > 0 {
		outcome.AnswerTokens = max(outcome.AnswerTokens, slot.Held-outcome.PromptTokens+1)
	}
	if job.MaxTokens > 0 && outcome.AnswerTokens >= job.MaxTokens {
		outcome.Finish = infer.FinishLength
		rest = strings.TrimRight(rest, string(utf8.RuneError)) // the limit fell inside a character
	}
	emit(engine.Progress{
		Event: infer.Event{Text: rest}, Tokens: outcome.AnswerTokens, CachedTokens: outcome.CachedTokens,
		AtLimit: outcome.Finish == infer.FinishLength,
	})
	return outcome, nil
}

// delivered is what the parser has passed on of an answer, in its order.
type delivered struct{ runs []*run }

// run is a stretch of one kind of output.
type run struct {
	kind string
	text strings.Builder
}

func (d *delivered) add(event infer.Event) {
	d.write("reasoning", event.Reasoning)
	d.write("text", event.Text)
	for _, call := range event.ToolCalls {
		d.write("name", call.Name)
		d.write("arguments", call.Arguments)
	}
}

func (d *delivered) write(kind, text string) {
	if text == "" {
		return
	}
	if len(d.runs) == 0 || d.runs[len(d.runs)-1].kind != kind {
		d.runs = append(d.runs, &run{kind: kind})
	}
	d.runs[len(d.runs)-1].text.WriteString(text)
}

// restOf returns what follows the delivered part of the model's whole output.
func (d *delivered) restOf(output string) string {
	for _, run := range d.runs {
		text := strings.TrimLeft(run.text.String(), " \n") // which may be the prompt's
		if run.kind != "arguments" || strings.Contains(output, text) {
			output = after(output, text)
			continue
		}
		// The model wrote them in its own syntax, so only keys and values are in both.
		decoder := json.NewDecoder(strings.NewReader(text))
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			word, _ := token.(string)
			if _, rest, found := strings.Cut(output, word); found {
				output = rest
			}
		}
	}
	return output
}

// after returns the output after text, whose parts may have markup between them.
func after(output, text string) string {
	for text != "" {
		longest := len(text)
		if !strings.Contains(output, text) {
			longest = sort.Search(len(text), func(n int) bool { return !strings.Contains(output, text[:n+1]) })
		}
		if longest == 0 {
			break
		}
		_, output, _ = strings.Cut(output, text[:longest])
		text = text[longest:]
	}
	return output
}
