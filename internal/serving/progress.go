package serving

import (
	"errors"
	"fmt"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/serving/runner"
)

const (
	// maxRetries ends a request that keeps meeting engines which others kill.
	maxRetries = 5
	// maxBlame is how often the engine may be lost while it works on a request,
	// before the request is taken for the cause.
	maxBlame = 2
)

// state is where a request stands between two attempts. It only moves right:
//
//	fresh → paused → recovering → isolated → finished or failed
//
// Any state may be skipped.
type state int

const (
	fresh      state = iota // it has not run yet
	paused                  // it was preempted, or needs a larger window
	recovering              // an engine was lost under it
	isolated                // it may be what kills them, so it runs alone
	finished
	failed
)

// progress decides what becomes of a request after each attempt. Nothing else
// does, and it knows nothing of engines, clocks or records.
type progress struct {
	state   state
	retries int   // attempts that followed a lost engine
	blamed  int   // engines lost while they worked on this request
	err     error // once it has failed
}

func (p *progress) over() bool { return p.state >= finished }

// resumed reports whether the request has had its turn in the queue already.
func (p *progress) resumed() bool { return p.state != fresh }

// isolation is how far the next attempt must be kept apart from other requests.
func (p *progress) isolation() runner.Isolation {
	switch p.state {
	case recovering:
		return runner.RenderAlone
	case isolated:
		return runner.RunAlone
	}
	return runner.Shared
}

// advance takes the result of an attempt.
func (p *progress) advance(err error) {
	stopped, interrupted := errors.AsType[*runner.Interruption](err)
	switch {
	case err == nil:
		p.state = finished
	case !interrupted:
		p.fail(err)
	case stopped.Unresumable:
		p.giveUp("the answer was cut short, and cannot be continued", stopped)
	case stopped.Cause == runner.EngineLost:
		p.recover(stopped)
	default:
		p.state = max(p.state, paused)
	}
}

func (p *progress) recover(stopped *runner.Interruption) {
	if stopped.Blame != runner.Bystander {
		p.blamed++
	}
	switch {
	case p.blamed >= maxBlame && stopped.Blame == runner.Alone:
		p.giveUp("the engine was lost twice while it worked on this request", stopped)
	case p.retries >= maxRetries:
		p.giveUp("the engine keeps failing", stopped)
	case p.blamed >= maxBlame:
		// It had company each time. Alone, it takes nobody with it.
		p.state = isolated
		p.retries++
	default:
		p.state = recovering
		p.retries++
	}
}

func (p *progress) giveUp(reason string, cause error) {
	message := fmt.Sprintf("%s: %v; you can send the request again", reason, cause)
	p.fail(&infer.Error{Kind: infer.Interrupted, Message: message, RetryAfter: time.Second})
}

func (p *progress) fail(err error) {
	p.state = failed
	p.err = err
}
