package runner

import (
	"cmp"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Stopwatch divides a request's time into the phases of its Record, over all of
// its attempts. The record is only output: nothing is decided by reading it.
//
// Once the first token has come, an interruption counts as one gap, from the
// last token before it to the first after. The steps within it are not timed apart.
type Stopwatch struct {
	Record timing.Record

	attemptBegan  time.Time
	beforeAttempt timing.Record
	lastToken     time.Time
	engineLost    bool          // since lastToken
	pauseReason   timing.Reason // since lastToken
	longestPause  time.Duration
	streamTime    time.Duration // the answer's time, times the answers being generated
}

// StartStopwatch starts timing a request that has just arrived.
func StartStopwatch(call infer.Call) *Stopwatch {
	return &Stopwatch{Record: timing.Record{ID: call.ID, Route: call.Route, Start: time.Now()}}
}

func (s *Stopwatch) answering() bool { return !s.lastToken.IsZero() }

// Waited adds a wait for an engine.
func (s *Stopwatch) Waited(queue, load time.Duration, reason timing.Reason) {
	if s.answering() {
		s.pauseReason = cmp.Or(reason, s.pauseReason)
		return
	}
	s.Record.Queue += queue
	s.Record.Load += load
	s.Record.LoadReason = cmp.Or(reason, s.Record.LoadReason)
}

// lacked notes what the request had to wait for on its engine. reason may be empty.
func (s *Stopwatch) lacked(reason timing.Reason) {
	if s.answering() {
		s.pauseReason = cmp.Or(s.pauseReason, reason)
	} else {
		s.Record.QueueReason = cmp.Or(reason, s.Record.QueueReason)
	}
}

// BeginAttempt marks the start of work on one engine.
func (s *Stopwatch) BeginAttempt() {
	s.attemptBegan = time.Now()
	s.beforeAttempt = s.Record
}

// LoseAttempt counts the time since the last token, or else the whole attempt, as recovery.
func (s *Stopwatch) LoseAttempt() {
	if s.answering() {
		s.engineLost = true
		return
	}
	s.Record.Queue = s.beforeAttempt.Queue
	s.Record.Restore = s.beforeAttempt.Restore
	s.Record.Prompt = s.beforeAttempt.Prompt
	s.Record.Recovery += time.Since(s.attemptBegan)
}

// prepared adds time that was spent on the way to the first token.
func (s *Stopwatch) prepared(queue, restore, prefill time.Duration) {
	if !s.answering() {
		s.Record.Queue += queue
		s.Record.Restore += restore
		s.Record.Prompt += prefill
	}
}

// firstToken times the first token of an attempt, whose last slice took prefill.
func (s *Stopwatch) firstToken(prefill time.Duration) {
	now := time.Now()
	switch {
	case !s.answering():
		s.Record.Prompt += prefill
		s.Record.FirstToken = now.Sub(s.Record.Start)
		s.Record.Concurrency = 1
	case s.engineLost:
		s.Record.Recovery += now.Sub(s.lastToken)
	default:
		pause := now.Sub(s.lastToken)
		s.Record.Queue += pause
		s.Record.Paused += pause
		if pause > s.longestPause {
			s.longestPause = pause
			s.Record.PauseReason = s.pauseReason
		}
	}
	s.pauseReason = ""
	s.lastToken = now
	s.engineLost = false
}

// nextTokens times later tokens, by what else the engine did meanwhile.
func (s *Stopwatch) nextTokens(tokens int, engine *activity) {
	now := time.Now()
	record := &s.Record
	gap := now.Sub(s.lastToken)
	streams, shared := engine.since(s.lastToken)
	if shared {
		record.Shared += gap
		record.SharedTokens += tokens
	} else {
		s.streamTime += time.Duration(streams) * gap
	}
	record.Answer += gap
	s.lastToken = now
	if undisturbed := record.Answer - record.Shared; undisturbed > 0 {
		record.Concurrency = float64(s.streamTime) / float64(undisturbed)
	}
}

// soloDecode returns the tokens that were generated with the engine to
// themselves, and their time. It returns none if other answers ran beside them.
func (s *Stopwatch) soloDecode() (tokens int, took time.Duration) {
	if s.Record.Concurrency >= 1.1 {
		return 0, 0
	}
	return s.Record.AnswerTokens - 1 - s.Record.SharedTokens, s.Record.Answer - s.Record.Shared
}
