package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"
)

// commandLine walks a model through its life with Ollama's own command line.
func commandLine(ctx context.Context, h *harness) error {
	s := h.evenpace
	const modelfile = "FROM smol\nSYSTEM Answer briefly.\nPARAMETER temperature 0\nPARAMETER num_predict 24\nPARAMETER stop END\nLICENSE Free to all"
	if err := s.create(ctx, "brief", modelfile); err != nil {
		return err
	}
	for _, step := range []struct {
		args []string
		want string // a regular expression
	}{
		{[]string{"--version"}, `ollama version is \d+\.\d+\.\d+`},
		{[]string{"list"}, `brief:latest +[0-9a-f]{12} +1\d\d MB`},
		{[]string{"show", "brief"}, `(?s)architecture +llama.*context length +8192.*Q8_0.*completion.*num_predict +24.*Answer briefly.*Free to all`},
		{[]string{"show", "brief", "--modelfile"}, `(?s)FROM .*PARAMETER stop "?END`},
		{[]string{"show", "minilm", "--verbose"}, `(?s)embedding.*bert\.block_count +6.*token_embd\.weight`},
		{[]string{"run", "brief", "--verbose", "What is the capital of France?"}, `(?s)Paris.*eval rate: +\d`},
		{[]string{"ps"}, `(brief|smol):latest +[0-9a-f]{12} +\d.*100% [CG]PU +\d+ `},
		{[]string{"run", "minilm", "A sentence."}, `\[(-?[\d.e-]+,){383}`},
		{[]string{"cp", "brief", "twin"}, `copied`},
		{[]string{"run", "twin", "--keepalive=-1s", "What is the capital of Italy?"}, `Rome`},
		{[]string{"ps"}, `Forever`},
		{[]string{"stop", "twin"}, ``},
	} {
		output, err := s.command(ctx, step.args...)
		if err != nil {
			return err
		}
		if !regexp.MustCompile(step.want).MatchString(output) {
			return fmt.Errorf("ollama %s printed nothing like %s:\n%.3000s", strings.Join(step.args, " "), step.want, output)
		}
	}
	if err := s.await(ctx, func() bool { return lacks(ctx, s, "ps", "Forever") }); err != nil {
		return fmt.Errorf("twin is still loaded after ollama stop: %w", err)
	}
	if _, err := s.command(ctx, "rm", "brief", "twin"); err != nil {
		return err
	}
	if !lacks(ctx, s, "list", "twin") {
		return fmt.Errorf("twin is still listed after ollama rm")
	}
	if output, err := s.command(ctx, "show", "twin"); err == nil || !strings.Contains(output, "not found") {
		return fmt.Errorf("ollama show of a deleted model printed:\n%s", output)
	}
	return nil
}

func lacks(ctx context.Context, s *server, command, word string) bool {
	output, err := s.command(ctx, command)
	return err == nil && !strings.Contains(output, word)
}
