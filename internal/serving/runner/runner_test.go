package runner

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
)

// client is a task, and what it was sent.
type client struct {
	*Task
	text strings.Builder
}

// ask makes a prompt of that many tokens, the engine's BOS among them.
func ask(letter string, promptTokens, maxTokens int) *client {
	c := &client{}
	req := &infer.Request{Completion: &infer.Completion{Text: strings.Repeat(letter, promptTokens-1)}, Options: infer.Options{MaxTokens: &maxTokens}}
	c.Task = &Task{Model: scriptModel, Request: req, Stopwatch: StartStopwatch(infer.Call{}), Emit: func(e infer.Event) { c.text.WriteString(e.Text) }}
	return c
}

func (c *client) attempt(t *testing.T, r *Runner) error {
	c.Stopwatch.BeginAttempt()
	_, err := r.Generate(t.Context(), c.Task, Shared)
	if asLost(err) != nil {
		c.Stopwatch.LoseAttempt()
	}
	return err
}

func (c *client) attemptUntilDone(t *testing.T, r *Runner) error {
	for {
		if err := c.attempt(t, r); !isPause(err) {
			return err
		}
	}
}

// start makes an attempt in the background, and returns once it waits for something.
func (c *client) start(t *testing.T, r *Runner) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.attempt(t, r) }()
	synctest.Wait()
	return done
}

func (c *client) mustFinish(t *testing.T, r *Runner, promptTokens, tokens int) timing.Record {
	t.Helper()
	err := c.attempt(t, r)
	record := c.Stopwatch.Record
	if err != nil || c.text.String() != alphabet(promptTokens, tokens) || record.AnswerTokens != tokens || record.PromptTokens != promptTokens {
		t.Fatalf("%q, %v: %+v", c.text.String(), err, record)
	}
	return record
}

func interruption(t *testing.T, err error, cause Cause) *Interruption {
	t.Helper()
	stopped, ok := errors.AsType[*Interruption](err)
	if !ok || stopped.Cause != cause {
		t.Fatalf("want an interruption of cause %d, got %#v", cause, err)
	}
	return stopped
}

func TestALongPromptIsPrefilledInSlicesAndTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(4096, 4096, 2)
		record := ask("x", 1000, 11).mustFinish(t, s.open(t), 1000, 11)
		if n := len(s.calls); n < 3 || s.calls[n-1] != "generate 1000" || !strings.HasPrefix(s.calls[n-2], "prefill") {
			t.Errorf("the engine got %q", s.calls)
		}
		if record.Prompt != record.FirstToken || record.Answer != 10*tokenTime || record.Queue != 0 || record.Outcome != timing.Limited {
			t.Errorf("%+v", record)
		}
	})
}

func TestAnAnswerGoesOnFromWhereItsEngineWasLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := newScript(4096, 4096, 2), ask("x", 20, 50)
		s.at("token", 8, s.kill)
		if stopped := interruption(t, c.attempt(t, s.open(t)), EngineLost); stopped.Blame != Alone || stopped.Unresumable {
			t.Errorf("%+v", stopped)
		}
		next := newScript(4096, 4096, 2)
		if record := c.mustFinish(t, next.open(t), 20, 50); record.Recovery == 0 || record.Queue != 0 || next.calls[0] != "generate 27" {
			t.Errorf("the next engine got %q: %+v", next.calls, record)
		}
	})
}

func TestAnOldBuildCannotContinueReasoning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(4096, 4096, 2)
		s.thinks = true
		s.at("token", 8, s.kill)
		if stopped := interruption(t, ask("x", 20, 50).attempt(t, s.open(t)), EngineLost); !stopped.Unresumable {
			t.Errorf("%+v", stopped)
		}
	})
}

func TestAnUnstreamedAnswerBeginsAgainInALargerWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ask("x", 100, 5000)
		c.Request.Format, c.Request.Unstreamed = &infer.Format{}, true
		if stopped := interruption(t, c.attempt(t, newScript(4200, 4200, 1).open(t)), WindowTooSmall); stopped.Unresumable || c.text.Len() > 0 {
			t.Errorf("after %d tokens: %+v", c.text.Len(), stopped)
		}
		c.mustFinish(t, newScript(8192, 8192, 1).open(t), 100, 5000)
	})
}

func TestOnlyWhatTheEngineWorkedOnIsBlamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(4096, 4096, 2)
		s.at("token", 20, s.kill)
		r := s.open(t)
		attempts := []<-chan error{ask("x", 20, 50).start(t, r), ask("y", 20, 50).start(t, r), ask("z", 20, 50).start(t, r)}
		for i, want := range []Blame{InCompany, InCompany, Bystander} {
			if stopped := interruption(t, <-attempts[i], EngineLost); stopped.Blame != want {
				t.Errorf("request %d: %+v", i, stopped)
			}
		}
	})
}

func TestAFrozenEngineIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(4096, 4096, 2)
		s.at("token", 5, func() error {
			close(s.frozen)
			return nil
		})
		r := s.open(t)
		_ = interruption(t, ask("x", 20, 50).attempt(t, r), EngineLost)
		if loss := r.Loss(); loss.Silence != quiet+pingWait {
			t.Errorf("%+v", loss)
		}
	})
}

func TestANewEngineOnAGPUHasTimeToCompileKernels(t *testing.T) {
	for layers, lost := range map[int]bool{0: true, 30: false} {
		synctest.Test(t, func(t *testing.T) {
			s := newScript(4096, 4096, 2)
			s.info.GPULayers = layers
			r := s.open(t)
			ask("x", 500, 2).mustFinish(t, r, 500, 2) // so that its speed is known
			s.at("token", 1, func() error {
				time.Sleep(2 * time.Minute)
				return nil
			})
			if err := ask("y", 100, 2).attempt(t, r); (r.Loss() != nil) != lost {
				t.Errorf("with %d layers on a GPU: %v", layers, err)
			}
		})
	}
}

func TestAPromptOrAnAnswerAsksForALargerWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		small := newScript(256, 256, 1).open(t)
		if stopped := interruption(t, ask("x", 300, 10).attempt(t, small), WindowTooSmall); stopped.Window != 310 {
			t.Errorf("a long prompt: %+v", stopped)
		}
		c := ask("x", 100, 400)
		if stopped := interruption(t, c.attempt(t, small), WindowTooSmall); stopped.Window != 500 || c.text.Len() != 156 {
			t.Errorf("a long answer, after %d tokens: %+v", c.text.Len(), stopped)
		}
		c.mustFinish(t, newScript(512, 512, 1).open(t), 100, 400)

		largest := newScript(256, 256, 1).open(t, func(c *Config) { c.MaxWindow = 256 })
		ask("x", 100, 400).mustFinish(t, largest, 100, 156)
	})
}

func TestTheYoungerAnswerIsPreemptedWhenThePoolRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newScript(2400, 2400, 2).open(t)
		older, younger := ask("x", 20, 2000), ask("y", 20, 2000)
		olderDone := make(chan error)
		go func() { olderDone <- older.attemptUntilDone(t, r) }()
		synctest.Wait()
		_ = interruption(t, younger.attempt(t, r), Preempted)
		if younger.text.Len() > 1200 {
			t.Errorf("the younger answer was not the first to be paused: it has %d tokens", younger.text.Len())
		}
		err := younger.attemptUntilDone(t, r)
		record := younger.Stopwatch.Record
		if err != nil || younger.text.String() != alphabet(20, 2000) || record.Paused < time.Second || record.PauseReason != timing.KVPool || record.Recovery != 0 {
			t.Errorf("%v: %+v", err, record)
		}
		if err := <-olderDone; err != nil || older.text.String() != alphabet(20, 2000) {
			t.Errorf("the older answer has %d tokens: %v", older.text.Len(), err)
		}
	})
}

func TestAPanicFreesItsSlot(t *testing.T) {
	for _, work := range []string{"tokenize", "prefill", "token"} {
		synctest.Test(t, func(t *testing.T) {
			s := newScript(4096, 4096, 1)
			s.at(work, 1, func() error { panic("a bug") })
			r := s.open(t)
			func() {
				defer func() { _ = recover() }() // as the caller of Generate does
				if ask("x", 1000, 5).attempt(t, r) == nil {
					t.Errorf("in %s: no error", work)
				}
			}()
			if record := ask("y", 20, 5).mustFinish(t, r, 20, 5); r.Load() != (Load{}) || record.Shared != 0 || record.Concurrency != 1 {
				t.Errorf("in %s: %+v: %+v", work, r.Load(), record)
			}
		})
	}
}

func TestAFailedRestoreCostsOnlyAPrefill(t *testing.T) {
	for fails, cached := range map[bool]int{false: 500, true: 0} {
		synctest.Test(t, func(t *testing.T) {
			s := newScript(4096, 4096, 1)
			s.dir = t.TempDir()
			cache, err := promptcache.Open(s.dir, promptcache.Limits{Size: 1 << 20, DailyWrites: 1 << 20})
			if err != nil {
				t.Fatal(err)
			}
			if fails {
				s.at("restore", 1, func() error { return errors.New("refused") })
			}
			r := s.open(t, func(c *Config) { c.Cache = cache })
			ask("x", 500, 1).mustFinish(t, r, 500, 1)
			ask("y", 500, 1).mustFinish(t, r, 500, 1)
			if record := ask("x", 600, 1).mustFinish(t, r, 600, 1); record.CachedTokens != cached || (record.Miss == timing.MissUnusable) != fails {
				t.Errorf("the engine got %q: %+v", s.calls, record)
			}
		})
	}
}

func TestAPromptHasItsBOSOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ask("x", 1, 1)
		c.Request.Completion.Text = string(bos) + "hello"
		c.mustFinish(t, newScript(256, 256, 1).open(t), 6, 1)
	})
}
