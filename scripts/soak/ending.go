package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	crowdSize   = 500
	drainedSize = 3
)

// together sends n calls at once. wait returns their replies.
func (s *soak) together(ctx context.Context, n int, nth func(i int) call) (wait func() []reply) {
	replies := make([]reply, n)
	var running sync.WaitGroup
	for i := range replies {
		running.Go(func() { replies[i] = nth(i).send(ctx, s.server.URL) })
	}
	return func() []reply {
		running.Wait()
		return replies
	}
}

// crowd sends more clients at once than the queue holds.
func (s *soak) crowd(ctx context.Context) error {
	before, err := s.resources(ctx)
	if err != nil {
		return err
	}
	var answered, refused int
	var others []reply
	for _, r := range s.together(ctx, crowdSize, func(i int) call {
		return generation(textRoutes[i%len(textRoutes)], mainModel, []string{testmodel.Words(i, 20)}, 8, i%4 > 0)
	})() {
		switch {
		case r.answered():
			answered++
		case r.status == http.StatusServiceUnavailable && r.refusal != "":
			refused++
		default:
			others = append(others, r)
		}
	}
	s.check(len(others) == 0 && answered >= queueLimit, "%d clients at once: %d answered, %d got a 503, %d neither %v",
		crowdSize, answered, refused, len(others), others[:min(len(others), 3)])
	return testprocess.Await(ctx, s.server.Process, func(ctx context.Context) error {
		after, err := s.resources(ctx)
		if err == nil && (after.goroutines > before.goroutines+countSlack || after.files > before.files+countSlack) {
			err = fmt.Errorf("the crowd left %+v, from %+v", after, before)
		}
		return err
	})
}

// drain sends SIGTERM in the middle of some answers, and then continues a long
// conversation on the next server.
func (s *soak) drain(ctx context.Context) error {
	turns := []string{testmodel.Words(s.seed, 3000)}
	opening := generation(ollamaChat, mainModel, turns, 8, false).send(ctx, s.server.URL)
	if !opening.answered() {
		return fmt.Errorf("a long conversation: %v", opening)
	}
	begun := make(chan struct{}, drainedSize)
	wait := s.together(ctx, drainedSize, func(i int) call {
		c := generation(textRoutes[2*i], mainModel, []string{testmodel.Words(i, 10)}, 400, true)
		c.onFirst = func() { begun <- struct{}{} }
		return c
	})
	for range drainedSize {
		select {
		case <-begun:
		case <-time.After(patience):
			return fmt.Errorf("streams did not begin: %v", wait())
		}
	}
	err := s.endServer(ctx, func() error {
		s.server.Stop(patience)
		finished := 0
		for _, r := range wait() {
			if r.answered() {
				finished++
			}
		}
		s.check(finished == drainedSize && s.server.Err() == nil, "SIGTERM: %d of %d streams finished; exit error: %v", finished, drainedSize, s.server.Err())
		return nil
	})
	if err != nil {
		return err
	}
	next := generation(ollamaChat, mainModel, append(turns, opening.text, "and then"), 8, false).send(ctx, s.server.URL)
	if !next.answered() {
		return fmt.Errorf("after the restart: %v", next)
	}
	e, err := s.explain(ctx, next)
	s.check(e.Tokens.Cached >= e.Tokens.Prompt*9/10, "after the restart, %d of a conversation's %d tokens were restored", e.Tokens.Cached, e.Tokens.Prompt)
	return err
}
