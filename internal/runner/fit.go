package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/prompt"
)

const (
	answerRoom = 1024 // what growing or cutting leaves for an answer
	// wholeAnswerRoom is that for one which could not go on in a larger window.
	wholeAnswerRoom = 4096
	defaultKeep     = 4 // tokens that survive at the start of a cut raw prompt
)

// fitInTurn is fit with the blame for a lost engine: some schemas kill it as it
// renders. Tasks that are being retried go one at a time, so the blame is sure.
func (r *Runner) fitInTurn(ctx context.Context, task *Task) (*shaped, error) {
	turn, waited := r.lookups, &task.Record.Queue
	if task.Record.Retries > 0 {
		turn = r.retried
	}
	if task.started() {
		waited = new(time.Duration) // the whole pause is counted when the answer goes on
	}
	task.Suspect = false
	return inLine(ctx, turn, waited, func() (*shaped, error) {
		if loss := r.Loss(); loss != nil {
			return nil, loss
		}
		r.fitting.Add(1)
		s, err := r.fit(ctx, task)
		if task.Suspect, task.Solitary = errors.Is(err, engine.ErrLost), true; !task.Suspect {
			r.fitting.Add(-1)
		}
		return s, err
	})
}

// fit returns the task's prompt within the window. Where it is too long, it asks
// for a larger window, or cuts it if the request allows, or refuses.
func (r *Runner) fit(ctx context.Context, task *Task) (*shaped, error) {
	if task.started() {
		s, err := r.continuation(ctx, task)
		if err == nil && task.limit() > 0 {
			err = r.grow(s.size() + min(task.limit(), answerRoom))
		}
		return s, err
	}
	req := task.Request
	s, err := r.shape(ctx, task.Model, req, req.Messages)
	if err != nil {
		return nil, err
	}
	room := min(answerRoom, r.MaxWindow/4)
	if task.limit() > 0 {
		room = min(room, task.limit())
	}
	// num_ctx limits this prompt, and never the engine.
	most := r.MaxWindow - 1
	if asked := req.Options.ContextLimit; asked != nil && *asked > 1 {
		most = min(most, *asked-1)
	}
	if s.size() > most || req.DropTurns && s.size() > r.MaxWindow-room {
		if s, err = r.cut(ctx, task, s, most, min(most, r.MaxWindow-room)); err != nil {
			return nil, err
		}
	}
	room = min(room, r.info.Window/4)
	if !s.pausable(task) {
		room = max(room, min(task.limit(), wholeAnswerRoom))
	}
	return s, r.grow(s.size() + room)
}

func (r *Runner) grow(tokens int) error {
	if tokens > r.info.Window && r.info.Window < r.MaxWindow {
		return &GrowError{Tokens: tokens}
	}
	return nil
}

// cut shortens a prompt to target tokens. One that cannot be cut so far still
// passes if it is at most most.
func (r *Runner) cut(ctx context.Context, task *Task, whole *shaped, most, target int) (*shaped, error) {
	req, s := task.Request, whole
	if req.DropTurns && len(req.Messages) > 1 && len(req.Context) == 0 {
		var shortest *shaped
		kept, err := prompt.DropOldest(req.Messages, target, func(messages []infer.Message) (int, error) {
			shorter, err := r.shape(ctx, task.Model, req, messages)
			if err != nil {
				return 0, err
			}
			if shortest == nil || shorter.size() < shortest.size() {
				shortest = shorter
			}
			return shorter.size(), nil
		})
		if err != nil && infer.AsError(err).Kind == infer.TooLong {
			kept, err = shortest.messages, nil
		}
		if err == nil {
			s, err = r.shape(ctx, task.Model, req, kept)
		}
		if err != nil {
			return nil, err
		}
	}
	if req.Truncate && s.size() > most && s.raw() && s.unseen == 0 {
		s = cutMiddle(s, target)
	}
	if s.size() > most {
		return nil, r.tooLong(s.size(), most+1)
	}
	s.cut = whole.size() - s.size()
	return s, nil
}

// cutMiddle drops tokens after the first few, in steps of half the target, so
// that a prompt which keeps growing keeps its prefix for many turns.
func cutMiddle(whole *shaped, target int) *shaped {
	s, req := *whole, whole.job.Request
	keep := defaultKeep
	if asked := req.Options.KeepTokens; asked != nil && *asked >= 0 {
		keep = *asked
	}
	keep = min(keep, target/4)
	step := max(target/2, 1)
	drop := (len(s.tokens) - target + step - 1) / step * step
	s.tokens = slices.Concat(s.tokens[:keep], s.tokens[keep+drop:])
	s.job.Request, s.text, s.plain = withTokens(req, s.tokens), "", false
	return &s
}

func (r *Runner) tooLong(tokens, limit int) error {
	reason := "which is all that fits in memory; shorten it, or free some memory"
	switch {
	case limit < r.MaxWindow:
		reason = "as num_ctx asks; shorten it, or raise num_ctx"
	case limit >= r.Model.Header.TrainedContext:
		reason = "the length it was trained on; shorten it"
	}
	return &infer.Error{
		Kind: infer.TooLong, Tokens: tokens, Limit: limit,
		Message: fmt.Sprintf("the prompt has %d tokens and %s takes %d, %s", tokens, r.Model.Name, limit, reason),
	}
}
