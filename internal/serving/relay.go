package serving

import (
	"context"
	"sync"

	"github.com/evenpace/evenpace/internal/infer"
)

// relay runs produce in the background and hands its events to emit, however
// far ahead it gets. A slow client thus holds no slot, and an answer is bounded,
// so the backlog is too.
func relay(ctx context.Context, emit func(infer.Event) error, produce func(context.Context, func(infer.Event)) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		mu      sync.Mutex
		backlog []infer.Event
		failure error
	)
	more := make(chan struct{}, 1)
	go func() {
		defer close(more)
		failure = produce(ctx, func(event infer.Event) {
			mu.Lock()
			backlog = append(backlog, event)
			mu.Unlock()
			select {
			case more <- struct{}{}:
			default:
			}
		})
	}()

	var refused error
	for range more {
		mu.Lock()
		events := backlog
		backlog = nil
		mu.Unlock()
		for i := 0; i < len(events) && refused == nil; i++ {
			refused = emit(events[i])
		}
		if refused != nil {
			cancel()
		}
	}
	if refused != nil {
		return refused
	}
	return failure
}
