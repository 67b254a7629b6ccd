package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// disruption is something done to a model while a long answer runs on it, and
// while the users go on with their own requests.
type disruption struct {
	name   string
	models []string // one is picked; the changing one if there are none
	// prompt and answer are the long answer's sizes in tokens, if not the usual ones.
	prompt, answer int
	apply          func(s *soak, ctx context.Context, model string) error
}

var otherModels = []string{slidingModel, recurrentModel, callerModel}

// disruptions is gone through again and again. Each growth follows a
// replacement, which has set the window back.
var disruptions = []disruption{
	{name: "replacement", apply: (*soak).replace},
	{name: "growth for a prompt", apply: (*soak).sendLongPrompt},
	{name: "kill", apply: (*soak).killEngineOf},
	{name: "unload", models: otherModels, apply: (*soak).unload},
	{name: "replacement", apply: (*soak).replace},
	{name: "growth for the answer", prompt: startingWindow * 5 / 8, answer: startingWindow*3/8 + 20},
	{name: "unload", apply: (*soak).unload},
	{name: "kill", models: otherModels, apply: (*soak).killEngineOf},
}

// disrupt applies the next disruption. The long answer must be whole, and is
// always checked against a cold engine.
func (s *soak) disrupt(ctx context.Context) error {
	d := disruptions[s.disrupted%len(disruptions)]
	s.disrupted++
	u := s.disrupter
	model := changingModel
	if d.models != nil {
		model = pick(u, d.models...)
	}
	c := u.newChat(model)
	for c.feature() == "none" {
		c = u.newChat(model)
	}
	c.Stream = true
	c.Turns = []string{u.words(100, 300)}
	c.Limit = 300
	if d.answer > 0 {
		// Tools would add to the prompt.
		c.Tools = false
		c.Think = !c.Format
		c.Turns = []string{u.words(d.prompt, d.prompt)}
		c.Limit = d.answer
	}

	// The answer began on these weights, and must stay on them.
	began := s.weightsOf(model)
	var applying sync.WaitGroup
	var applyErr error
	var applied time.Time
	c.OnPiece = func(n int) {
		if n == 1 && d.apply != nil {
			applying.Go(func() {
				applyErr = d.apply(s, ctx, model)
				applied = time.Now()
			})
		}
	}
	r := c.send(ctx, s.server.URL)
	applying.Wait()
	if !r.Answered() {
		r.Err = errors.Join(errors.New("at a "+d.name), r.Err)
	}
	s.count(ctx, c, r, time.Now())
	s.keepSample(began, c, r)
	s.disruptionCounts[d.name]++
	// A quick answer can end before a disruption does. The users' requests meet it all the same.
	if n := len(r.Arrivals); n > 0 && r.Arrivals[n-1].After(applied) {
		s.outlasted++
	}
	if applyErr != nil {
		return fmt.Errorf("%s of %s: %w", d.name, model, applyErr)
	}
	return nil
}

func (s *soak) replace(_ context.Context, model string) error {
	spec := models[model]
	spec.Seed = s.weightsOf(model).seed + 1
	s.setChangingSeed(unknownSeed)
	_, err := s.server.AddModel(model, spec)
	s.setChangingSeed(spec.Seed)
	return err
}

func (s *soak) unload(ctx context.Context, model string) error { return s.server.Unload(ctx, model) }

func (s *soak) sendLongPrompt(ctx context.Context, model string) error {
	c := generation(testclient.Chat, model, []string{testmodel.Words(s.disrupted, startingWindow+20)}, 4, false)
	c.Tools = true
	r := c.send(ctx, s.server.URL)
	s.count(ctx, c, r, time.Now())
	s.keepSample(s.weightsOf(model), c, r)
	return nil
}

func (s *soak) killEngineOf(ctx context.Context, model string) error {
	_, err := s.killEngineIf(ctx, func(m infer.ModelStatus) bool { return slices.Contains(m.Names(), model+":latest") })
	return err
}

// killBusyEngine kills any engine that is at work: the main model's, or an embedder's too.
func (s *soak) killBusyEngine(ctx context.Context) error {
	began := time.Now()
	return s.server.Await(ctx, func(ctx context.Context) error {
		// On a fast machine the users may have finished; then an idle one will do.
		killed, err := s.killEngineIf(ctx, func(m infer.ModelStatus) bool { return m.Running > 0 || time.Since(began) > 5*time.Second })
		if err == nil && !killed {
			return errors.New("there is no engine to kill")
		}
		return err
	})
}

func (s *soak) killEngineIf(ctx context.Context, wanted func(infer.ModelStatus) bool) (killed bool, err error) {
	status, err := s.server.Status(ctx)
	if err != nil {
		return false, err
	}
	for _, m := range status.Models {
		// A load that is killed fails its requests at once, as it would for a file that cannot load.
		if m.PID == 0 || m.State != infer.Ready || !wanted(m.ModelStatus) {
			continue
		}
		if engine, err := os.FindProcess(m.PID); err == nil && engine.Kill() == nil {
			s.enginesKilled++
			return true, nil
		}
	}
	return false, nil
}

func (s *soak) killServer(ctx context.Context) error {
	s.up.Lock()
	defer s.up.Unlock()
	return s.endServer(ctx, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.server.Kill()
		s.serverKilled = time.Now()
		return nil
	})
}

// endServer ends the server, sees that its engines end too, and starts it again.
func (s *soak) endServer(ctx context.Context, end func() error) error {
	status, err := s.server.Status(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(end(), s.server.Start(ctx)); err != nil {
		return err
	}
	return s.server.Await(ctx, func(context.Context) error {
		for _, m := range status.Models {
			if m.PID != 0 && alive(m.PID) {
				return fmt.Errorf("the engine of %s, process %d, outlived the server", m.Name, m.PID)
			}
		}
		return nil
	})
}
