package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testhub"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

const (
	sources       = "scripts/clients"
	ollamaPackage = "ollama=0.24.0=cpu*"
)

// harness is the programs and models that the checks use.
type harness struct {
	work  string // deleted afterwards
	cache string // kept for the next run

	binary, engine, ollama, python string
	nodeProject, agentProject      string
	modelfiles                     map[string]string // by model name
	evenpace                       *server
}

func newHarness() (*harness, error) {
	if _, err := os.Stat(sources); err != nil {
		return nil, errors.New("run this from the repository's root")
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	work, err := os.MkdirTemp("", "clients")
	return &harness{work: work, cache: filepath.Join(cache, "evenpace-test", "clients")}, err
}

// prepare gets what the SDKs' checks need, what the agents need, or both.
func (h *harness) prepare(ctx context.Context, forSDKs, forAgents bool) error {
	engine, err := testengine.Find() // first, since Ollama too may be installed through conda's cache
	if err != nil {
		return err
	}
	h.engine = engine.Path
	steps := []func(context.Context) error{h.build}
	if forSDKs {
		steps = append(steps, h.findOllama, h.installPython, h.installJavaScript, h.fetchModels)
	}
	if forAgents {
		steps = append(steps, h.installAgents)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, step := range steps {
		group.Go(func() error { return step(ctx) })
	}
	return group.Wait()
}

func (h *harness) build(context.Context) (err error) {
	h.binary, err = testprocess.Build(h.work)
	return err
}

func (h *harness) findOllama(ctx context.Context) (err error) {
	prefix := filepath.Join(h.cache, "ollama")
	installed := filepath.Join(prefix, "bin", "ollama")
	for _, candidate := range []string{"ollama", installed} {
		h.ollama, err = exec.LookPath(candidate)
		if err == nil {
			return nil
		}
	}
	conda := install.CondaProgram()
	if conda == "" {
		return errors.New("put ollama on PATH, or micromamba so that it can be installed")
	}
	h.ollama = installed
	_, err = execute(ctx, "", nil, conda, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ollamaPackage)
	return err
}

func (h *harness) installPython(ctx context.Context) error {
	venv := filepath.Join(h.cache, "python")
	bin := "bin"
	if runtime.GOOS == "windows" {
		bin = "Scripts"
	}
	h.python = filepath.Join(venv, bin, "python")
	if _, err := exec.LookPath(filepath.Join(venv, bin, "pip")); err != nil {
		if _, err := execute(ctx, "", nil, "python3", "-m", "venv", venv); err != nil {
			return err
		}
	}
	_, err := execute(ctx, "", nil, h.python, "-m", "pip", "install", "-q", "--no-compile", "-r", filepath.Join(sources, "python", "requirements.txt"))
	return err
}

// installJavaScript works on a copy, to keep node_modules out of the checkout.
func (h *harness) installJavaScript(ctx context.Context) error {
	h.nodeProject = filepath.Join(h.work, "javascript")
	if err := os.CopyFS(h.nodeProject, os.DirFS(filepath.Join(sources, "javascript"))); err != nil {
		return err
	}
	_, err := execute(ctx, h.nodeProject, nil, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
	return err
}

// toolTemplate is a Go template with tools and thinking. Ollama 0.24 reads no Jinja.
const toolTemplate = `{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
`

// fetchModels gets the two real models. SmolLM2 can neither think nor call
// tools, so a third is built whose weights make it do both.
func (h *harness) fetchModels(ctx context.Context) error {
	caller := filepath.Join(h.work, "caller.gguf")
	answer := append([]string{"<think>", "Look it up.", "</think>"}, testmodel.ToolCall("weather", `{"city":"Oslo"}`)...)
	if err := testmodel.Write(caller, testmodel.Spec{Answer: answer}); err != nil {
		return err
	}
	h.modelfiles = map[string]string{
		"caller":    "FROM " + caller,
		"caller-go": fmt.Sprintf("FROM %s\nTEMPLATE \"\"\"%s\"\"\"", caller, toolTemplate),
	}
	for name, source := range map[string]string{"smol": testhub.Chat, "minilm": testhub.Embedder} {
		model, err := testhub.Fetch(ctx, source)
		if err != nil {
			return err
		}
		h.modelfiles[name] = "FROM " + model.Weights
	}
	return nil
}

// execute runs a program with env laid over ours, and returns all that it printed.
func execute(ctx context.Context, dir string, env []string, program string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, program, args...)
	command.Dir = dir
	command.Env = append(os.Environ(), env...)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, output)
	}
	return string(output), err
}
