package runner

import (
	"context"
	"errors"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
)

const (
	answerRoom = 1024 // what growing or cutting leaves for an answer
	// wholeAnswerRoom is that for one which could not go on in a larger window.
	wholeAnswerRoom = 4096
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
	whole, err := r.measure(ctx, task.Model, req)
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
	s := whole.shaped
	if whole.tokens > most || req.DropTurns && whole.tokens > r.MaxWindow-room {
		if s, err = r.cut(ctx, task, whole, most, min(most, r.MaxWindow-room)); err != nil {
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
