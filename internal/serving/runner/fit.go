package runner

import (
	"context"

	"github.com/evenpace/evenpace/internal/infer"
)

const (
	answerRoom = 1024 // what growing or cutting leaves for an answer
	// wholeAnswerRoom is that for one which could not go on in a larger window.
	wholeAnswerRoom = 4096
)

// nextPrompt returns the prompt for a task's next attempt: its own, or one that
// continues its answer. It asks for a larger window where that leaves too little room.
func (r *Runner) nextPrompt(ctx context.Context, task *Task, isolation Isolation) (p *rendered, err error) {
	lookups := r.lookups
	if isolation >= RenderAlone {
		lookups = r.lookupsAlone
	}
	waited, err := lookups.acquire(ctx)
	task.Stopwatch.prepared(waited, 0, 0)
	if err != nil {
		return nil, err
	}
	defer lookups.release()
	if loss := r.Loss(); loss != nil {
		return nil, engineLost(loss, Bystander)
	}
	r.rendering.Add(1)
	defer func() {
		if asLost(err) == nil {
			r.rendering.Add(-1)
		}
	}()

	if task.answer.begun() {
		p, err = r.continuation(ctx, task)
	} else {
		p, err = r.fit(ctx, task)
	}
	if err != nil {
		return nil, err
	}
	room := task.room(p.size())
	if !p.preemptible(task) {
		room = max(room, min(task.wanted(), wholeAnswerRoom))
	}
	return p, r.needWindow(p.size() + room)
}

// fit returns a task's prompt within the largest window. Where it is too long, it
// cuts it if the request allows, or refuses.
func (r *Runner) fit(ctx context.Context, task *Task) (*rendered, error) {
	req := task.Request
	whole, err := r.measure(ctx, task.Model, req)
	if err != nil {
		return nil, err
	}
	room := min(answerRoom, r.MaxWindow/4, task.wanted())
	most := r.MaxWindow - 1
	if numCtx := contextLimit(req); numCtx > 0 {
		most = min(most, numCtx-1)
	}
	if whole.tokens > most || req.DropTurns && whole.tokens > r.MaxWindow-room {
		return r.cut(ctx, task, whole, most, min(most, r.MaxWindow-room))
	}
	return whole.prompt, nil
}

// contextLimit is a request's num_ctx, or zero. It limits that request, and never the engine.
func contextLimit(req *infer.Request) int {
	if asked := req.Options.ContextLimit; asked != nil && *asked > 1 {
		return *asked
	}
	return 0
}
