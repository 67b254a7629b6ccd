package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
	"github.com/evenpace/evenpace/internal/testkit/testprocess"
)

// agent is a coding agent, and the call that its generated model makes.
type agent struct {
	name, program   string // the name is the model's too
	tool, arguments string
	// invocation points it at the server, with telemetry and update checks off.
	invocation func(url, model string) (args, env []string)
}

const (
	task      = "Write the file."
	proofFile = "proof.txt"
	shellLine = "echo called > " + proofFile
	lastWords = "The file is written."
)

var agents = []agent{
	{"codex", "codex", "exec_command", `{"cmd":"` + shellLine + `"}`, codex},
	{"claude", "claude", "Bash", `{"command":"` + shellLine + `"}`, claudeCode},
	{"deferred", "claude", "ToolSearch", `{"query":"select:NotebookEdit","max_results":1}`, claudeCode}, // loads a tool
	{"opencode", "opencode", "bash", `{"command":"` + shellLine + `"}`, opencode},
}

func codex(url, model string) (args, env []string) {
	args = []string{"exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "--model", model}
	for _, setting := range []string{
		`model_provider="evenpace"`,
		`model_providers.evenpace={name="evenpace",wire_api="responses",base_url="` + url + `/v1"}`,
		`web_search="disabled"`, "check_for_update_on_startup=false", "analytics.enabled=false", "feedback.enabled=false",
		"features.plugins=false", "features.apps=false",
	} {
		args = append(args, "--config", setting)
	}
	return append(args, task), nil
}

func claudeCode(url, model string) (args, env []string) {
	return []string{"--print", task, "--model", model, "--allowedTools", "Bash"}, []string{
		"ANTHROPIC_BASE_URL=" + url, "ANTHROPIC_API_KEY=unused", "ENABLE_TOOL_SEARCH=true",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_TELEMETRY=1", "DISABLE_ERROR_REPORTING=1", "DISABLE_AUTOUPDATER=1",
	}
}

func opencode(url, model string) (args, env []string) {
	config := `{"autoupdate":false,"share":"disabled","enabled_providers":["evenpace"],"provider":{"evenpace":{
		"npm":"@ai-sdk/openai-compatible","options":{"baseURL":"` + url + `/v1","apiKey":"unused"},"models":{"` + model + `":{}}}}}`
	return []string{"run", "--pure", "--title", "check", "--model", "evenpace/" + model, task}, []string{
		"OPENCODE_CONFIG_CONTENT=" + config, "OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1",
		"OPENCODE_DISABLE_DEFAULT_PLUGINS=1", "OPENCODE_DISABLE_LSP_DOWNLOAD=1", "OPENCODE_DISABLE_SHARE=1", "npm_config_offline=true",
	}
}

// installAgents keeps the agents, about 1 GB, in the cache. Their install
// scripts put each one's program in place.
func (h *harness) installAgents(ctx context.Context) error {
	h.agentProject = filepath.Join(h.cache, "agents")
	manifest, err := os.ReadFile(filepath.Join(sources, "agents", "package.json"))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(h.agentProject, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(h.agentProject, "package.json"), manifest, 0o644); err != nil {
		return err
	}
	_, err = execute(ctx, h.agentProject, nil, "npm", "install", "--no-audit", "--no-fund", "--prefer-offline")
	return err
}

// codingAgents has each agent work through a task: the model thinks and calls
// a tool, the agent runs it, and the model answers its result.
func codingAgents(ctx context.Context, h *harness) error {
	home := filepath.Join(h.work, "agents")
	if err := os.Mkdir(home, 0o700); err != nil {
		return err
	}
	s, err := testprocess.NewProgram(filepath.Join(home, "log"))
	if err != nil {
		return err
	}
	defer s.Close()
	// A generated model takes about a token a byte, so an agent's prompt is long.
	s.UseEvenpace(h.binary, home, h.engine, "EVENPACE_THREADS=1", "EVENPACE_CONTEXT_LENGTH=65536")
	if err := s.Start(ctx); err != nil {
		return err
	}
	var failures []error
	for _, a := range agents {
		failures = append(failures, timed(a.name, func() error { return a.check(ctx, h, s) }))
	}
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("%w\n%s", err, s.LogTail())
	}
	return nil
}

func (a agent) check(ctx context.Context, h *harness, s *testprocess.Program) error {
	home := filepath.Join(h.work, a.name)
	project := filepath.Join(home, "project")
	if err := os.MkdirAll(project, 0o700); err != nil {
		return err
	}
	weights := filepath.Join(home, "model.gguf")
	if err := testmodel.Write(weights, a.model()); err != nil {
		return err
	}
	if _, err := execute(ctx, "", s.Spec.Env, h.binary, "create", a.name, "--from", weights); err != nil {
		return err
	}
	output, err := a.run(ctx, h, s.URL, home, project)
	if err != nil || !strings.Contains(output, lastWords) {
		return errors.Join(err, fmt.Errorf("it should end with %q, and printed:\n%s", lastWords, output))
	}
	if _, err := os.Stat(filepath.Join(project, proofFile)); err != nil && strings.Contains(a.arguments, shellLine) {
		return fmt.Errorf("it did not run the model's command: %w\n%s", err, output)
	}
	var last diagnose.Explanation
	if err := s.Call(ctx, "/evenpace/v1/requests/latest", nil, &last); err != nil {
		return err
	}
	fmt.Printf("     %s: the second turn reused %d of %d tokens\n", a.name, last.Tokens.Cached, last.Tokens.Prompt)
	if last.Tokens.Cached < last.Tokens.Prompt*9/10 {
		return errors.New("the second turn did not reuse the first")
	}
	return nil
}

// run gives the agent none of the user's environment but PATH, so that it
// finds no key, account or configuration of theirs.
func (a agent) run(ctx context.Context, h *harness, url, home, project string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	args, env := a.invocation(url, a.name)
	command := exec.CommandContext(ctx, filepath.Join(h.agentProject, "node_modules", ".bin", a.program), args...)
	command.Dir = project
	command.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "DO_NOT_TRACK=1"}, env...)
	command.WaitDelay = 5 * time.Second // a child of the agent's may hold its output open
	output, err := command.CombinedOutput()
	return string(output), err
}

// model returns a model with two answers. A generated model says what follows
// the prompt's last token in its script. That is a line break, and so the call,
// until the chat holds a tool's result: then the template adds a cue.
func (a agent) model() testmodel.Spec {
	const cue = "~"
	return testmodel.Spec{
		Context: 65536,
		Layers:  1,
		Answer: slices.Concat([]string{"<think>", "Use a tool.", "</think>"}, testmodel.ToolCall(a.tool, a.arguments),
			[]string{"<|im_end|>", cue, lastWords}),
		Template: testmodel.Template +
			`{%- if add_generation_prompt and messages | selectattr('role', 'equalto', 'tool') | list %}` + cue + `{%- endif %}`,
	}
}
