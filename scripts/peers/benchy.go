package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/evenpace/evenpace/internal/profile"
	"github.com/evenpace/evenpace/internal/profile/report"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const benchyPrompt, benchyAnswer = 512, 32

// checkAgainst has profile and llama-benchy measure one llama-server by turns.
// They agree where the interval of their ratio holds 1.
func (b *bench) checkAgainst(ctx context.Context, program, tokenizer string) error {
	e := experiment{
		name: "benchy", setup: setup{noCache: true},
		options: profile.Options{Sizes: []int{benchyPrompt}, MaxTokens: benchyAnswer},
	}
	t := &trial{}
	defer t.close()
	if err := b.open(ctx, t, llama, e); err != nil {
		return err
	}
	// It cuts its prompts from a book that it downloads. What they say does not matter to their speed.
	book := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Repeat("The old sailor crossed the bridge, and the baker watched the river. ", 1000))
	}))
	defer book.Close()

	var waits, rates []float64
	for round := range cmp.Or(b.repeats, 8) {
		wait, rate, err := runBenchy(ctx, program, filepath.Join(b.results, fmt.Sprintf("benchy-%d.json", round)),
			"--base-url", t.URL+"/v1", "--model", tokenizer, "--served-model-name", modelName(0),
			"--pp", fmt.Sprint(benchyPrompt), "--tg", fmt.Sprint(benchyAnswer), "--exact-tg", "--runs", "1", "--extra-body", "temperature=0",
			"--book-url", book.URL, "--latency-mode", "none", "--skip-coherence")
		if err != nil {
			return err
		}
		waits = append(waits, wait)
		rates = append(rates, rate)
		if err := t.session.Run(ctx, profile.Single, 1); err != nil {
			return err
		}
		log.Printf("round %d", round+1)
	}
	found, err := t.finish(ctx)
	if err != nil {
		return err
	}

	fmt.Println("| Figure | profile | llama-benchy | Ratio (95% interval) | Verdict |\n|---|---|---|---|---|")
	printAgreement(fmt.Sprintf("First token of a %d-token prompt", benchyPrompt), report.Seconds, found.Samples("single", firstToken), waits)
	printAgreement(fmt.Sprintf("Decoding %d tokens", benchyAnswer), report.Rate, found.Samples("single", report.Group.DecodeRate), rates)
	fmt.Printf("\n%s\n", b.conditions(ctx))
	return nil
}

// runBenchy tries more than once, since llama-benchy now and then exits well with no figures.
func runBenchy(ctx context.Context, program, output string, args ...string) (wait, rate float64, err error) {
	args = append(args, "--format", "json", "--save-result", output)
	for range 3 {
		if err := testprocess.Run(exec.CommandContext(ctx, program, args...)); err != nil {
			return 0, 0, err
		}
		wait, rate, err = readBenchy(output)
		if err == nil {
			break
		}
		log.Print(err)
	}
	return wait, rate, err
}

func readBenchy(path string) (wait, rate float64, err error) {
	type metric struct{ Mean float64 }
	var file struct {
		Benchmarks []struct {
			WaitMS metric `json:"e2e_ttft"`
			Rate   metric `json:"tg_throughput"`
		}
	}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil || len(file.Benchmarks) != 1 || file.Benchmarks[0].Rate.Mean == 0 {
		return 0, 0, errors.Join(fmt.Errorf("%s holds no result", path), err)
	}
	return file.Benchmarks[0].WaitMS.Mean / 1000, file.Benchmarks[0].Rate.Mean, nil
}

func printAgreement(title string, unit report.Unit, ours, theirs []float64) {
	verdict := notJudged
	if mean, margin := paired(ours, theirs, logRatio); math.Abs(mean) <= margin {
		verdict = "within noise"
	} else if !math.IsNaN(margin) {
		verdict = "**differs**"
	}
	_, ratio := pairedRatio(ours, theirs)
	fmt.Printf("| %s | %s | %s | %s | %s |\n", title, unit.Format(report.Median(ours)), unit.Format(report.Median(theirs)), ratio, verdict)
}
