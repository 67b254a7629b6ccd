package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// agentRequest is the i-th of some open-ended requests, in each dialect by turns.
func agentRequest(i int, prompt string) testclient.Request {
	return testclient.Request{
		Dialect: testclient.Chats[i%len(testclient.Chats)], Model: modelName, Turns: []string{prompt}, Stream: true,
		Tools: i%3 != 1, Think: i%3 != 0,
	}
}

// streams are answers that go on until their clients leave.
type streams struct {
	server  *testprocess.Server
	ctx     context.Context
	leave   context.CancelFunc
	running sync.WaitGroup
	all     []*stream
}

type stream struct {
	request testclient.Request
	pieces  atomic.Int64
	ended   atomic.Bool
	reply   testclient.Reply // once it has ended
}

func newStreams(ctx context.Context, server *testprocess.Server) *streams {
	ctx, leave := context.WithCancel(ctx)
	return &streams{server: server, ctx: ctx, leave: leave}
}

func (s *streams) start(request testclient.Request) {
	one := &stream{request: request}
	s.all = append(s.all, one)
	request.OnPiece = func(n int) { one.pieces.Store(int64(n)) }
	s.running.Go(func() {
		one.reply = request.Send(s.ctx, s.server.URL)
		one.ended.Store(true)
	})
}

// await waits until done says so. An answer that ends first is an error.
func (s *streams) await(done func() bool) error {
	var cut error
	err := s.server.Await(s.ctx, func(context.Context) error {
		for _, one := range s.all {
			if one.ended.Load() && s.ctx.Err() == nil {
				cut = fmt.Errorf("an open-ended answer ended after %d pieces: %v", len(one.reply.Arrivals), one.reply)
				return nil
			}
		}
		if !done() {
			return errors.New("an answer stands still")
		}
		return nil
	})
	return errors.Join(cut, err)
}

// awaitMore waits until every answer has had n more pieces.
func (s *streams) awaitMore(n int64) error {
	var wanted []int64
	for _, one := range s.all {
		wanted = append(wanted, one.pieces.Load()+n)
	}
	return s.await(func() bool {
		for i, one := range s.all {
			if one.pieces.Load() < wanted[i] {
				return false
			}
		}
		return true
	})
}

// close has the clients leave. The replies may be read after it.
func (s *streams) close() {
	s.leave()
	s.running.Wait()
}

// longestGap is the longest time between two pieces of any closed stream, among those that overlap a period.
func (s *streams) longestGap(from, until time.Time) (longest time.Duration) {
	for _, one := range s.all {
		arrivals := one.reply.Arrivals
		for i := 1; i < len(arrivals); i++ {
			if arrivals[i].After(from) && arrivals[i-1].Before(until) {
				longest = max(longest, arrivals[i].Sub(arrivals[i-1]))
			}
		}
	}
	return longest
}

// firstToken sends a request, and returns the time to its first piece.
func firstToken(ctx context.Context, s *testprocess.Server, request testclient.Request) (time.Duration, error) {
	request.Stream = true
	request.Limit = 4
	reply := request.Send(ctx, s.URL)
	if !reply.Answered() || len(reply.Arrivals) == 0 {
		return 0, fmt.Errorf("a request got no answer: %v", reply)
	}
	return reply.Arrivals[0].Sub(reply.Sent), nil
}
