package profile

import (
	"context"
	"math"
	"strings"

	"github.com/evenpace/evenpace/internal/profile/endpoint"
)

// prompt is a chat and its length. Counting may load the model and takes the
// server's time, so scenarios make their prompts before they disturb it.
type prompt struct {
	messages  []endpoint.Message
	tokens    int
	estimated bool
}

// scale turns words into tokens, for a server without a tokenizer.
type scale struct {
	fixed   float64 // the chat template's own tokens
	perWord float64
}

// usualScale is for a server that reports no counts at all.
var usualScale = scale{fixed: 10, perWord: 1.1}

// turnOverhead is about what chat templates put around each further message.
const turnOverhead = 5

func (s scale) tokens(messages []endpoint.Message) int {
	return int(math.Round(s.fixed+s.perWord*float64(wordCount(messages)))) + turnOverhead*(len(messages)-1)
}

func wordCount(messages []endpoint.Message) (n int) {
	for _, message := range messages {
		n += len(strings.Fields(message.Content))
	}
	return n
}

// calibrate finds the scale from the counts of a short prompt and a longer one.
func (s *Session) calibrate(ctx context.Context, short prompt) error {
	s.scale = usualScale
	_, err := s.endpoint.CountTokens(ctx, s.Model, short.messages)
	s.tokenizer = err == nil
	long := prompt{messages: s.newText().story(min(200, s.window/10+1))}
	if s.tokenizer {
		long = s.measure(ctx, long.messages)
	} else {
		long.tokens, err = s.probe(ctx, long.messages)
		if err != nil {
			return err
		}
	}
	if short.tokens > 0 && long.tokens > short.tokens {
		s.scale.perWord = float64(long.tokens-short.tokens) / float64(wordCount(long.messages)-wordCount(short.messages))
		s.scale.fixed = float64(short.tokens) - s.scale.perWord*float64(wordCount(short.messages))
	}
	return nil
}

func (s *Session) measure(ctx context.Context, messages []endpoint.Message) prompt {
	if s.tokenizer {
		if n, err := s.endpoint.CountTokens(ctx, s.Model, messages); err == nil {
			return prompt{messages: messages, tokens: n}
		}
	}
	return prompt{messages: messages, tokens: s.scale.tokens(messages), estimated: true}
}

// fit writes a prompt of just under size tokens, or the shortest that write can.
func (s *Session) fit(ctx context.Context, size int, write func(words int) []endpoint.Message) prompt {
	if !s.tokenizer {
		size -= size / 100 // an estimate must not overflow the window
	}
	best := s.measure(ctx, write(0))
	latest := best
	words := 0
	for range 6 {
		step := int(math.Floor(float64(size-latest.tokens) / s.scale.perWord))
		if step == 0 || words+step <= 0 || best.tokens >= size-size/500 {
			break
		}
		words += step
		latest = s.measure(ctx, write(words))
		if latest.tokens <= size && latest.tokens > best.tokens {
			best = latest
		}
		if latest.tokens > size {
			words-- // aim a little lower, so that the next try is under
		}
	}
	return best
}
