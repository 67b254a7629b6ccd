package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

const (
	crowdSize   = 500
	drainedSize = 3
)

// together sends n calls at once. wait returns their replies.
func (s *soak) together(ctx context.Context, n int, nth func(i int) call) (wait func() []testclient.Reply) {
	replies := make([]testclient.Reply, n)
	var running sync.WaitGroup
	for i := range replies {
		running.Go(func() { replies[i] = nth(i).send(ctx, s.server.URL) })
	}
	return func() []testclient.Reply {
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
	var others []testclient.Reply
	for _, r := range s.together(ctx, crowdSize, func(i int) call {
		return generation(testclient.Generating[i%len(testclient.Generating)], mainModel, []string{testmodel.Words(i, 20)}, 8, i%4 > 0)
	})() {
		switch {
		case r.Answered():
			answered++
		case r.Status == http.StatusServiceUnavailable && r.Refusal != "":
			refused++
		default:
			others = append(others, r)
		}
	}
	s.check(len(others) == 0 && answered >= queueLimit, "%d clients at once: %d answered, %d got a 503, %d neither %v",
		crowdSize, answered, refused, len(others), others[:min(len(others), 3)])
	return s.server.Await(ctx, func(ctx context.Context) error {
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
	opening := generation(testclient.OllamaChat, mainModel, turns, 8, false).send(ctx, s.server.URL)
	if !opening.Answered() {
		return fmt.Errorf("a long conversation: %v", opening)
	}
	begun := make(chan struct{}, drainedSize)
	wait := s.together(ctx, drainedSize, func(i int) call {
		c := generation(testclient.Generating[2*i], mainModel, []string{testmodel.Words(i, 10)}, 400, true)
		c.OnPiece = func(n int) {
			if n == 1 {
				begun <- struct{}{}
			}
		}
		return c
	})
	for range drainedSize {
		select {
		case <-begun:
		case <-time.After(timeout):
			return fmt.Errorf("streams did not begin: %v", wait())
		}
	}
	err := s.endServer(ctx, func() error {
		s.server.Stop(timeout)
		finished := 0
		for _, r := range wait() {
			if r.Answered() {
				finished++
			}
		}
		s.check(finished == drainedSize && s.server.Err() == nil, "SIGTERM: %d of %d streams finished; exit error: %v", finished, drainedSize, s.server.Err())
		return nil
	})
	if err != nil {
		return err
	}
	next := generation(testclient.OllamaChat, mainModel, append(turns, opening.Text, "and then"), 8, false).send(ctx, s.server.URL)
	if !next.Answered() {
		return fmt.Errorf("after the restart: %v", next)
	}
	e, err := s.explain(ctx, next)
	s.check(e.Tokens.Cached >= e.Tokens.Prompt*9/10, "after the restart, %d of a conversation's %d tokens were restored", e.Tokens.Cached, e.Tokens.Prompt)
	return err
}
