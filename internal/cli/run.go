package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/cli/client"
)

func newRunCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run MODEL [PROMPT...]",
		Short: "Ask a model a question, or chat with it",
		Long: `Ask a model a question, or chat with it.

The prompt is what is piped in, followed by the arguments. With neither, a chat
starts, in which Ctrl-C stops an answer and Ctrl-D leaves. Only the answer goes
to standard output. An embedding model answers with a vector.

A missing model is pulled first. If no server is running, a private one runs
for as long as this command does, and gets the engine if need be.`,
		Example: `  evenpace run hf.co/HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"
  git diff | evenpace run qwen3 --think=false "Write a commit message for this."
  evenpace run qwen3 -o temperature=0.2 --system "Answer in French."`,
		Args:              namedArgs(1, -1),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := runModel(cmd, flags, args[0], args[1:])
			_, onOutput := errors.AsType[*os.PathError](err)
			switch {
			case errors.Is(err, context.Canceled):
				return &exitError{code: 130}
			case onOutput && errors.Is(err, syscall.EPIPE): // the reader, such as head, has had enough
				return nil
			}
			return err
		},
	}
	flags.register(cmd)
	return cmd
}

func runModel(cmd *cobra.Command, flags runFlags, model string, words []string) error {
	if info, err := os.Stat(model); err == nil && !info.IsDir() && strings.HasSuffix(model, ".gguf") {
		return fmt.Errorf("%s is a file; give it a name first with `evenpace create NAME --from %[1]s`", model)
	}
	c, err := flags.conversation(model)
	if err != nil {
		return err
	}
	c.stdout = cmd.OutOrStdout()
	c.stderr = cmd.ErrOrStderr()
	settings, err := loadSettings(cmd)
	if err != nil {
		return err
	}
	prompt, err := readPrompt(cmd.InOrStdin(), words, c.stderr)
	if err != nil {
		return err
	}
	empty := prompt == "" && len(c.images) == 0
	interactive := len(words) == 0 && isTerminalFile(cmd.InOrStdin())

	// Signals are caught so that a private server is shut down in order.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	untilTerminated, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	ctx, stop := signal.NotifyContext(untilTerminated, os.Interrupt)
	defer stop()

	c.server, err = runningServer(ctx, settings, model, c.stderr)
	if err != nil {
		return err
	}
	if c.server == nil {
		if empty && !interactive {
			return errors.New("there is no prompt: give one as an argument or on standard input")
		}
		var shutDown func()
		c.server, shutDown, err = privateServer(ctx, cmd, settings, model)
		if err != nil {
			return err
		}
		defer shutDown()
		defer stop() // runs before shutDown, so that another Ctrl-C skips saving conversations
	}
	capabilities, err := c.server.Capabilities(ctx, model)
	embeds := slices.Contains(capabilities, "embedding")
	switch {
	case err != nil:
		return err
	case embeds && interactive:
		return fmt.Errorf("%s is an embedding model and cannot chat; give it a text to embed", model)
	case interactive:
		if err := c.load(ctx); err != nil {
			return err
		}
		return c.interact(untilTerminated)
	case empty: // how scripts written for Ollama load a model ahead of time
		return c.load(ctx)
	case embeds:
		vector, err := c.server.Embed(ctx, c.request.Call, prompt)
		if err != nil {
			return err
		}
		return json.NewEncoder(c.stdout).Encode(vector)
	}
	return c.ask(ctx, prompt)
}

// conversation is a chat with one model, and how it is shown.
type conversation struct {
	server  *client.Client
	request client.Chat // without its messages
	system  string
	turns   []client.Message
	images  [][]byte // for the next question

	stdout, stderr              io.Writer
	verbose, hideThinking, json bool
}
