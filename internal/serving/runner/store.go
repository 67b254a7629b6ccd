package runner

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

// store is the part of the saved conversations that one engine can use. It is a sched.Store.
type store struct {
	cache  *promptcache.Cache
	model  catalog.Model
	key    promptcache.Key
	states int64        // copies of the fixed-size state in a file
	speed  atomic.Int64 // bytes saved in a second
}

func newStore(cache *promptcache.Cache, model catalog.Model, info engine.Info) *store {
	key := promptcache.Key{Layout: info.Layout, Rewindable: model.Header.Attention == catalog.FullAttention}
	s := &store{cache: cache, model: model, key: key, states: 1}
	if info.SavesCheckpoints {
		s.states += int64(info.Checkpoints)
	}
	s.speed.Store(1 << 30)
	return s
}

func (s *store) keyOf(tenant string) promptcache.Key {
	key := s.key
	key.Tenant = tenant
	return key
}

func (s *store) Longest(tenant string, tokens []int32) (sched.Saved, int) {
	entry, common := s.cache.Longest(s.keyOf(tenant), tokens)
	return sched.Saved{ID: entry.ID, Tokens: entry.Tokens, Length: entry.Length, Checkpoint: entry.Checkpoint}, common
}

func (s *store) bytes(tokens int) int64 {
	return int64(tokens)*s.model.Header.KVBytesPerToken + s.states*s.model.Header.StateBytes
}

// Cost takes a restore to be as slow as a save.
func (s *store) Cost(tokens int) (time.Duration, bool) {
	seconds := 2 * float64(s.bytes(tokens)) / float64(s.speed.Load())
	return time.Duration(seconds*float64(time.Second)) + 1, s.cache.Allows(s.bytes(tokens))
}

func (s *store) HasSpareBudget() bool { return s.cache.HasSpareBudget() }

func (s *store) save(ctx context.Context, to engine.Slotted, step *sched.Step) error {
	const worthTiming = 16 << 20
	entry := promptcache.Entry{
		Key: s.keyOf(step.Tenant), Model: s.model.Name,
		Tokens: step.Tokens, Prompt: step.Prompt, Checkpoint: step.Checkpoint, Shared: step.Shared,
	}
	began := time.Now()
	err := s.cache.Save(entry, step.Keep, func(file string) (int, error) { return to.Save(ctx, step.Slot, file) })
	if size := s.bytes(len(step.Tokens)); err == nil && size > worthTiming {
		s.speed.Store((3*s.speed.Load() + int64(float64(size)/time.Since(began).Seconds())) / 4)
	}
	return err
}

func (s *store) restore(ctx context.Context, to engine.Slotted, step *sched.Step) error {
	file, err := s.cache.Verify(step.Saved.ID)
	if err != nil {
		return err
	}
	tokens, err := to.Restore(ctx, step.Slot, file)
	if err == nil && tokens != step.Saved.Length {
		err = fmt.Errorf("the engine restored %d tokens of %d", tokens, step.Saved.Length)
	}
	// Even a lost engine may have been lost to this file.
	if err != nil {
		return errors.Join(err, s.cache.Remove(step.Saved.ID))
	}
	return nil
}
