package llamacpp

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
	"github.com/evenpace/evenpace/internal/infer"
)

// Prefill makes a slot hold exactly tokens. The engine samples one more, and does
// not store it.
func (e *Engine) Prefill(ctx context.Context, slot int, tokens []int32, progress func()) (engine.Outcome, error) {
	return e.prefill(ctx, slot, tokens, progress)
}

// PrefillImages is Prefill for a text with images in it.
func (e *Engine) PrefillImages(ctx context.Context, slot int, text string, images []infer.Image, progress func()) (engine.Outcome, error) {
	return e.prefill(ctx, slot, e.withImages(e.normal.aroundImages(text, images)), progress)
}

func (e *Engine) prefill(ctx context.Context, slot int, prompt any, progress func()) (engine.Outcome, error) {
	// The engine fails a call whose text is not valid UTF-8, as after a slice
	// that ends inside a character. So the token is forced to be a letter.
	body := openaicompat.Body{"prompt": prompt, "n_predict": 0, "temperature": 0, "logit_bias": [][]any{{"a", 1000}}}
	return e.stream(ctx, "/completion", slot, body, func(engine.Progress) { progress() })
}

// slotState is what /slots says of one slot.
type slotState struct {
	Answer *string `json:"generated"`
	Held   int     `json:"n_prompt_tokens"` // and those of the answer, but for its last
	Next   []struct {
		GoesOn  bool `json:"has_next_token"`
		Decoded int  `json:"n_decoded"` // in recent builds, zero once the answer has ended
	} `json:"next_token"`
}

func (e *Engine) slot(ctx context.Context, id int) (slotState, error) {
	var slots []slotState
	if err := e.client.Get(ctx, "/slots", &slots); err != nil || id >= len(slots) {
		return slotState{}, err
	}
	return slots[id], nil
}

// Transcript returns a slot's answer as the model wrote it. A cancelled answer
// leaves none, so ask before ending its stream.
func (e *Engine) Transcript(ctx context.Context, slot int) (text string, tokens int, err error) {
	state, err := e.slot(ctx, slot)
	if state.Answer == nil || len(state.Next) == 0 {
		return "", 0, err
	}
	text = strings.TrimRight(*state.Answer, string(utf8.RuneError)) // it may end inside a character
	return text, state.Next[0].Decoded, nil
}

// Save writes a slot's state to a file.
func (e *Engine) Save(ctx context.Context, slot int, file string) (int, error) {
	return e.act(ctx, slot, "save", file)
}

// Restore replaces a slot's state with a file's.
func (e *Engine) Restore(ctx context.Context, slot int, file string) (int, error) {
	if err := e.Erase(ctx, slot); err != nil {
		return 0, err
	}
	return e.act(ctx, slot, "restore", file)
}

// Erase empties a slot. In some builds checkpoints survive erasing and
// restoring, and the next conversation would resume from this one's state.
// Reading a prompt of one token drops them.
func (e *Engine) Erase(ctx context.Context, slot int) error {
	if e.checkpoints || !e.canErase {
		// It aborts on a prompt that is all that a slot holds, so never the same twice.
		token := e.erasures[slot].Add(1) % 2
		if _, err := e.Prefill(ctx, slot, []int32{token}, func() {}); err != nil || !e.canErase {
			return err
		}
	}
	_, err := e.act(ctx, slot, "erase", "")
	return err
}

func (e *Engine) act(ctx context.Context, slot int, action, file string) (int, error) {
	var reply struct {
		Saved    int  `json:"n_saved"`
		Restored int  `json:"n_restored"`
		Written  *int `json:"n_written"`
	}
	err := e.client.Post(ctx, fmt.Sprintf("/slots/%d?action=%s", slot, action), openaicompat.Body{"filename": file}, &reply)
	// A write that failed, as on a full disk, is still answered with 200.
	if err == nil && reply.Written != nil && *reply.Written == 0 {
		return 0, fmt.Errorf("the engine could not write %s", file)
	}
	return reply.Saved + reply.Restored, err
}
