package llamacpp

import (
	"context"
	"fmt"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/openaicompat"
)

// Prefill makes a slot hold exactly tokens. The engine samples one more, and does
// not store it.
func (e *Engine) Prefill(ctx context.Context, slot int, tokens []int32, progress func()) (engine.Outcome, error) {
	// The engine fails a call whose text is not valid UTF-8, as after a slice
	// that ends inside a character. So the token is forced to be a letter.
	body := openaicompat.Body{"prompt": tokens, "n_predict": 0, "temperature": 0, "logit_bias": [][]any{{"a", 1000}}}
	return e.stream(ctx, "/completion", slot, body, func(engine.Progress) { progress() })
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
