package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/cli/client"
)

func (c *conversation) load(ctx context.Context) error {
	defer showWait(c.stderr, "loading "+c.request.Model)()
	return c.server.Load(ctx, c.request.Call)
}

// ask streams the answer to a question. An answer that was cut short joins the
// conversation, as the user saw it; a question that got none does not.
func (c *conversation) ask(ctx context.Context, text string) error {
	question := client.Message{Role: "user", Content: text, Images: c.images}
	c.images = nil
	request := c.request
	if c.system != "" {
		request.Messages = []client.Message{{Role: "system", Content: c.system}}
	}
	request.Messages = slices.Concat(request.Messages, c.turns, []client.Message{question})

	endWait := showWait(c.stderr, "waiting for "+request.Model)
	thoughts := lineWriter{w: c.stderr, dim: isANSITerminal(c.stderr) && os.Getenv("NO_COLOR") == ""}
	content := lineWriter{w: c.stdout}
	answer, err := c.server.Chat(ctx, request, func(piece client.Message) error {
		if c.json {
			return nil
		}
		if piece.Thinking != "" && !c.hideThinking {
			endWait()
			_ = thoughts.write(piece.Thinking) // the answer matters more
		}
		if piece.Content == "" {
			return nil
		}
		endWait()
		thoughts.end()
		return content.write(piece.Content)
	})
	endWait()
	thoughts.end()
	content.end()
	if answer.Message.Content != "" {
		c.turns = append(c.turns, question, answer.Message)
	}
	if answer.DroppedTurns > 0 {
		fmt.Fprintf(c.stderr, "(the chat is longer than the window, so the model did not see %d of its oldest messages)\n", answer.DroppedTurns)
	}
	switch {
	case err != nil:
		return err
	case c.json:
		return printJSON(c.stdout, answer)
	case answer.Reason == "content_filter":
		fmt.Fprintln(c.stderr, "(the answer was cut by the engine's content filter)")
	case answer.Reason == "length" && c.request.Options["num_predict"] == nil:
		fmt.Fprintln(c.stderr, "(the answer was cut at the model's limit on length)")
	}
	if c.verbose {
		printAnswerTimes(c.stderr, answer)
	}
	return nil
}

func printAnswerTimes(w io.Writer, a client.Answer) {
	speed := func(tokens int, d time.Duration) string {
		if tokens < 2 || d <= 0 { // the engine cannot time a single token
			return ""
		}
		return fmt.Sprintf(", %.1f tokens/s", float64(tokens)/d.Seconds())
	}
	fmt.Fprintf(w, "\nload     %6.2f s\n", a.Load.Seconds())
	fmt.Fprintf(w, "prompt   %6.2f s   %d tokens, %d cached%s\n", a.Prompt.Seconds(), a.PromptTokens, a.CachedTokens, speed(a.PromptTokens-a.CachedTokens, a.Prompt))
	// The first token comes out of reading the prompt.
	fmt.Fprintf(w, "answer   %6.2f s   %d tokens%s\n", a.Answer.Seconds(), a.AnswerTokens, speed(a.AnswerTokens-1, a.Answer))
	fmt.Fprintf(w, "total    %6.2f s   more: evenpace why %s\n", a.Total.Seconds(), a.RequestID)
}
