package runner

import (
	"context"
	"unicode/utf8"

	"github.com/evenpace/evenpace/internal/infer"
)

// Tokenizing takes the engine some forty bytes of memory for each byte of text.
// So a long text is first counted in chunks, and only as far as the limit.
const (
	countedChunk = 32 << 10
	// chunkError is more tokens than a cut between two chunks can add.
	chunkError = 16
	// usualTokenBytes is more than real text has in a token. Text shorter than
	// this many bytes for each token of the limit is simply tokenized.
	usualTokenBytes = 8
	// leastTokenizeLimit bounds /tokenize and count_tokens, which need not fit the window.
	leastTokenizeLimit = 1 << 18
)

// excess describes text that has more tokens than a limit. It is zero for text
// that may fit.
type excess struct {
	tokens int // an estimate for the whole text
	enough int // this many of its bytes are already over the limit
}

// findExcess tells whether texts plainly have more than limit tokens together.
func (r *Runner) findExcess(ctx context.Context, limit int, texts ...string) (excess, error) {
	total := 0
	for _, text := range texts {
		total += len(text)
	}
	if r.slotted == nil || total <= max(usualTokenBytes*limit, countedChunk) {
		return excess{}, nil
	}
	counted, bytes := 0, 0
	for chunk := range chunks(texts) {
		tokens, err := r.tokenize(ctx, chunk, false)
		if err != nil {
			return excess{}, err
		}
		counted += max(len(tokens)-chunkError, 0)
		bytes += len(chunk)
		if counted > limit {
			return excess{tokens: int(int64(counted) * int64(total) / int64(bytes)), enough: bytes}, nil
		}
	}
	return excess{}, nil
}

// chunks joins texts, and cuts them between characters into pieces of about countedChunk bytes.
func chunks(texts []string) func(yield func(string) bool) {
	return func(yield func(string) bool) {
		var chunk []byte
		for _, text := range texts {
			for text != "" {
				n := characterEnd(text, countedChunk-len(chunk))
				chunk = append(chunk, text[:n]...)
				text = text[n:]
				if len(chunk) >= countedChunk {
					if !yield(string(chunk)) {
						return
					}
					chunk = chunk[:0]
				}
			}
		}
		yield(string(chunk))
	}
}

// characterEnd returns the first place in text, from at on, that is between characters.
func characterEnd(text string, at int) int {
	for at < len(text) && !utf8.RuneStart(text[at]) {
		at++
	}
	return min(at, len(text))
}

// promptTexts lists what any template puts in a prompt. Earlier reasoning is
// not among it, since most leave that out.
func promptTexts(req *infer.Request) []string {
	if req.Completion != nil {
		return []string{req.Completion.Text, req.Completion.Suffix}
	}
	var texts []string
	for _, tool := range req.Tools {
		texts = append(texts, tool.Name, tool.Description, string(tool.Parameters))
	}
	for _, message := range req.Messages {
		texts = append(texts, message.Content)
		for _, call := range message.ToolCalls {
			texts = append(texts, call.Name, call.Arguments)
		}
	}
	return texts
}

// checkTokenizable refuses text that is too long even to be counted.
func (r *Runner) checkTokenizable(ctx context.Context, texts ...string) error {
	limit := max(r.Model.Header.TrainedContext, leastTokenizeLimit)
	over, err := r.findExcess(ctx, limit, texts...)
	if over.tokens == 0 {
		return err
	}
	tooLong := infer.Errorf(infer.TooLong, "the text has about %d tokens, which exceeds the context length by far; at most %d are tokenized at once", over.tokens, limit)
	tooLong.Tokens, tooLong.Limit = over.tokens, limit
	return tooLong
}
