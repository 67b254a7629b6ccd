package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// runPeers adds the table of scripts/peers to the report, row by row, until the time is up.
func (b *bench) runPeers(ctx context.Context) (err error) {
	b.printf("\n## Beside its peers\n\nThe targets were set for a CPU. Where a prompt is read in under a second, the large ratios cannot be met.\n\n")
	defer func() {
		if err != nil {
			b.printf("\n**The table is incomplete:** %s\n", b.cell(err))
		}
	}()
	// About the size of SmolLM2-135M in Q8_0, and as deep, since a GPU's time goes by layers.
	spec := testmodel.Spec{Layers: 30, Embedding: 384}
	rows := []string{"-models", "6"}
	if *short {
		spec = testmodel.Spec{}
		rows = []string{"-rows", "speed,overhead", "-repeats", "1"}
	}
	model := b.file("generated.gguf")
	if err := testmodel.Write(model, spec); err != nil {
		return err
	}
	program := b.file("peers.exe")
	if err := testprocess.Run(exec.CommandContext(ctx, "go", "build", "-o", program, "github.com/evenpace/evenpace/scripts/peers")); err != nil {
		return err
	}
	servers := "evenpace,llama-server"
	if _, err := exec.LookPath("ollama"); err == nil {
		servers += ",ollama"
	}
	peers := exec.CommandContext(ctx, program, append(rows,
		"-model", model, "-servers", servers, "-evenpace", b.evenpace, "-llama-server", b.build.Path, "-dir", b.file("peers"))...)
	peers.Stdout = b.report
	peers.Stderr = os.Stderr
	peers.Cancel = func() error { return peers.Process.Signal(os.Interrupt) } // so that it stops its servers
	peers.WaitDelay = 15 * time.Second
	if err := peers.Run(); err != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("scripts/peers: %w", err))
	}
	return nil
}
