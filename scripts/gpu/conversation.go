package main

import (
	"context"
	"fmt"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// tolerance is the least that a wrong past moves these models' log-probabilities by.
const tolerance = 0.2

// conversation compares two turns on the GPU, with a standby between them, with the same on the CPU.
func (b *bench) conversation(kind testmodel.Kind) check {
	return func(ctx context.Context, dir string) (string, bool, error) {
		s, err := b.start(ctx, dir, testmodel.Spec{Kind: kind}, "EVENPACE_CONTEXT_LENGTH=4096")
		if err != nil {
			return "", false, err
		}
		defer s.Close()
		turns := []string{testmodel.Words(1, 1500)}
		first, err := s.ask(ctx, onGPU, turns...)
		if err != nil {
			return "", false, err
		}
		if err := s.Unload(ctx, onGPU); err != nil {
			return "", false, err
		}
		turns = append(turns, first.Message.Content, testmodel.Words(2, 20))
		second, err := s.ask(ctx, onGPU, turns...)
		if err != nil {
			return "", false, err
		}
		status, err := s.status(ctx, onGPU)
		if err != nil {
			return "", false, err
		}

		// In a home of its own, or the CPU could restore what the GPU has saved.
		cold, err := b.start(ctx, dir+"-cpu", testmodel.Spec{Kind: kind})
		if err != nil {
			return "", false, err
		}
		defer cold.Close()
		wantFirst, err := cold.ask(ctx, onCPU, turns[0])
		if err != nil {
			return "", false, err
		}
		wantSecond, err := cold.ask(ctx, onCPU, turns...)
		if err != nil {
			return "", false, err
		}
		before, after := distance(first, wantFirst), distance(second, wantSecond)
		result := fmt.Sprintf("Log-probabilities differ by %.3f, then %.3f; %d of %d tokens restored; %s", before, after, second.Cached, second.Prompt, where(status))
		return result, max(before, after) < tolerance && second.Cached*10 >= second.Prompt*9 && status.WhollyOnGPU(), nil
	}
}
