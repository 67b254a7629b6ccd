package runner

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

// Interruption is the error of an attempt that stopped for the engine's reasons,
// not the request's. The request can be run again, here or on the next engine,
// and an answer then goes on from where it stopped.
type Interruption struct {
	Cause  Cause
	Window int   // for WindowTooSmall: the tokens that are needed
	Blame  Blame // for EngineLost
	Err    error
	// Unresumable is true where the client has part of an answer that cannot be continued.
	Unresumable bool

	reason timing.Reason // for the record
}

func (i *Interruption) Error() string { return i.Err.Error() }

// Cause is why an attempt was interrupted.
type Cause int

// The causes.
const (
	Preempted      Cause = iota // it can queue again on the same engine
	Drained                     // the engine is about to be stopped
	WindowTooSmall              // and the model could have a larger one
	EngineLost                  // it died or froze
)

// Blame is how likely a request is to be what killed an engine.
type Blame int

// The degrees of blame.
const (
	Bystander Blame = iota // the engine had not begun on it
	InCompany              // the engine was working on it and on others
	Alone                  // the engine was working on nothing else
)

// Isolation is how far an attempt is kept apart from other requests, so that
// its Blame is certain if the engine is lost again.
type Isolation int

// The degrees of isolation.
const (
	Shared      Isolation = iota
	RenderAlone           // some schemas kill the engine as it renders the prompt
	RunAlone              // it also has the engine's slots to itself
)

// Loss says how an engine was lost.
type Loss struct {
	At      time.Time
	Silence time.Duration // for a stall, how long nothing moved; zero for a crash
	Cause   error
}

func (l *Loss) Error() string { return l.Cause.Error() }

// paused is an interruption that leaves the engine running. reason may be empty.
func paused(reason timing.Reason) error {
	return &Interruption{Cause: Preempted, Err: errors.New("it was paused"), reason: reason}
}

func preempted(why sched.Shortage) error {
	if why == sched.Draining {
		return &Interruption{Cause: Drained, Err: errors.New("the engine had to be stopped")}
	}
	return paused(shortages[why])
}

var shortages = map[sched.Shortage]timing.Reason{sched.NoSlot: timing.NoSlot, sched.NoRoom: timing.KVPool, sched.Unpausable: timing.Unpausable}

// isPause reports whether err stops an attempt on an engine that still works.
func isPause(err error) bool {
	stopped, ok := errors.AsType[*Interruption](err)
	return ok && stopped.Cause != EngineLost
}

func engineLost(cause error, blame Blame) error {
	return &Interruption{Cause: EngineLost, Blame: blame, Err: cause}
}

// asLost returns the interruption of a lost engine in err's chain, or nil.
func asLost(err error) *Interruption {
	if stopped, ok := errors.AsType[*Interruption](err); ok && stopped.Cause == EngineLost {
		return stopped
	}
	return nil
}

// needWindow interrupts an attempt if the window has fewer tokens, and can grow.
func (r *Runner) needWindow(tokens int) error {
	if tokens <= r.info.Window || r.info.Window >= r.MaxWindow {
		return nil
	}
	return &Interruption{Cause: WindowTooSmall, Window: tokens, Err: fmt.Errorf("a window of %d tokens is needed", tokens)}
}

// Bug logs a recovered panic, and returns the error for the request that met it.
func Bug(log *slog.Logger, cause any) error {
	log.Error("a bug in evenpace; please report it", "panic", cause, "stack", string(debug.Stack()))
	return infer.Errorf(infer.Internal, "evenpace met a bug of its own; its log has the details")
}
