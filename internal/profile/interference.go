package profile

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/profile/endpoint"
)

const (
	briefTokens = 16
	// streamTokens keeps a running stream well within a pool that it shares with the long prompt.
	streamTokens = 512
	// underWay is the chunk at which an answer counts as running.
	underWay = 4
)

// brief is a short question that no cache has seen.
func (r *round) brief(name string) step {
	return step{name: name, prompt: r.measure(r.ctx, r.newText().story(0)), maxTokens: briefTokens}
}

// long is a long prompt that no cache has seen. Only its first token matters.
func (r *round) long(name string) step {
	return step{name: name, prompt: r.fit(r.ctx, r.longSize, r.newText().story), maxTokens: 2, fixedLimit: true}
}

func (r *round) stream(name string, keepReading func(chunks int) bool) step {
	s := r.brief(name)
	s.maxTokens = min(streamTokens, r.window/8)
	s.fixedLimit = true
	s.keepReading = keepReading
	return s
}

// headStart is how long a long prompt gets before the next step. By then the
// server is reading it, and it is far from done, on a CPU and a GPU alike.
func headStart(short endpoint.Answer) time.Duration {
	if len(short.Arrivals) == 0 {
		return time.Second
	}
	return min(2*short.Arrivals[0], time.Second)
}

const tooQuick = "the long prompt was read too soon to get in the way; use a larger --sizes"

// behindLong has the parts alone, short and stream.
func behindLong(r *round) {
	short := r.ask(r.brief("short-alone"))
	if r.wants("alone") {
		r.ask(r.long("long-alone"))
	}
	if r.wants("short") {
		shortBehindLong(r, headStart(short))
	}
	if r.wants("stream") {
		streamBesideLong(r)
	}
}

func shortBehindLong(r *round, wait time.Duration) {
	long := r.long("long")
	short := r.brief("short")
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.ask(long)
	}()
	select {
	case <-done:
		r.skip(tooQuick)
	case <-time.After(wait):
		r.ask(short)
		<-done
	}
}

// streamBesideLong keeps an answer running for as long as the long prompt takes.
func streamBesideLong(r *round) {
	var (
		long    = r.long("long-beside-stream")
		reading sync.WaitGroup
		sent    bool
		read    atomic.Bool
	)
	keepReading := func(chunks int) bool {
		if chunks == underWay && !sent {
			sent = true
			reading.Go(func() {
				r.ask(long)
				read.Store(true)
			})
		}
		return !read.Load()
	}
	// An answer that ends early is asked for again.
	stream := r.stream("stream", keepReading)
	for !read.Load() {
		if answer := r.ask(stream); len(answer.Arrivals) < underWay {
			break
		}
	}
	reading.Wait()
	if !sent {
		r.skip("the model's answer was too short to keep a stream running")
	}
	// A server that finishes the stream we left would make the next baseline wait.
	r.try("after the stream", func(ctx context.Context) error {
		_, err := r.probe(ctx, r.newText().story(0))
		return err
	})
}

// abandon has the parts prompt and answer.
func abandon(r *round) {
	alone := r.ask(r.brief("alone"))
	// With the engine itself timed, the next request would find it at rest.
	timeNext := func(next step) {
		if r.AwaitRest == nil {
			r.ask(next)
		}
	}
	if r.wants("prompt") {
		long := r.long("prompt")
		next := r.brief("after-prompt")
		long.leaveAfter = headStart(alone)
		if answer := r.ask(long); len(answer.Arrivals) > 0 {
			r.skip(tooQuick)
		} else {
			timeNext(next)
		}
	}
	if r.wants("answer") {
		stream := r.stream("answer", func(chunks int) bool { return chunks < underWay })
		next := r.brief("after-answer")
		if answer := r.ask(stream); len(answer.Arrivals) < underWay {
			r.skip("the model's answer was too short to leave")
		} else {
			timeNext(next)
		}
	}
}
