package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// checkTimeout keeps one check from using up the run.
const checkTimeout = 2 * time.Minute

// errSkipped wraps the reason why a check does not apply to this machine.
var errSkipped = errors.New("skipped")

// check runs on a server of its own, in dir.
type check func(ctx context.Context, dir string) (result string, met bool, err error)

func (b *bench) runChecks(ctx context.Context) error {
	b.printf("\n## Checks on %s\n\n| Check | Result | Passed |\n|---|---|---|\n", b.gpu.ID)
	failed := 0
	for i, c := range []struct {
		what string
		run  check
	}{
		{"Full attention: as on the CPU, also after standby", b.conversation(testmodel.Llama)},
		{"A sliding window: the same", b.conversation(testmodel.Gemma3)},
		{"Recurrent layers: the same", b.conversation(testmodel.Qwen35)},
		{"Reported memory is true, and standby frees it", b.accounting},
		{"`devices: [cpu]` leaves the GPU alone", b.cpuOnly},
		{"`gpu_overhead` and `context_length` are obeyed, by moving layers", b.movedLayers},
		{"A mixture that does not fit moves only experts", b.movedExperts},
		{"Another program takes the card, and later frees it", b.neighbour},
	} {
		limited, cancel := context.WithTimeout(ctx, checkTimeout)
		result, met, err := c.run(limited, b.file(fmt.Sprint("check-", i+1)))
		cancel()
		verdict := "yes"
		if err != nil {
			result = b.cell(err)
		}
		if errors.Is(err, errSkipped) {
			verdict = "not run"
		} else if err != nil || !met {
			verdict = "**no**"
			failed++
		}
		b.printf("| %s | %s | %s |\n", c.what, result, verdict)
	}
	if failed > 0 {
		return fmt.Errorf("%d checks failed", failed)
	}
	return nil
}

// cell fits an error into a table, without the folders that may hold the user's name.
func (b *bench) cell(err error) string {
	text := strings.ReplaceAll(err.Error(), b.dir, "…")
	if home, err := os.UserHomeDir(); err == nil {
		text = strings.ReplaceAll(text, home, "~")
	}
	return strings.NewReplacer("\n", " ", "|", `\|`).Replace(text)
}
