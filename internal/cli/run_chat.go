package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/peterh/liner"
)

const chatHelp = `/clear            forget the conversation
/system TEXT      set the system prompt; without TEXT, use the model's own
/set NAME VALUE   set an option, such as temperature, num_predict, think or verbose
/image FILE       send a picture with the next message
/bye              leave; so does Ctrl-D
"""               start and end a message of several lines
Ctrl-C stops an answer.`

// interact chats until the user leaves or ctx ends. What is typed is never
// written to disk.
func (c *conversation) interact(ctx context.Context) error {
	terminal := liner.NewLiner()
	defer terminal.Close()
	terminal.SetCtrlCAborts(true)
	terminal.SetMultiLineMode(true)
	fmt.Fprintln(c.stderr, "Ctrl-C stops an answer, Ctrl-D leaves, /help lists the commands.")
	for {
		text, err := readMessage(ctx, terminal)
		switch {
		case errors.Is(err, liner.ErrPromptAborted):
			continue
		case errors.Is(err, io.EOF):
			fmt.Fprintln(c.stderr)
			return nil
		case err != nil:
			return err
		}
		if err := c.respond(ctx, text); errors.Is(err, errLeave) {
			return nil
		} else if err != nil && !errors.Is(err, context.Canceled) {
			fmt.Fprintln(c.stderr, "error:", err)
		}
	}
}

var errLeave = errors.New("the user has left")

// respond carries out a command, or else asks the model.
func (c *conversation) respond(ctx context.Context, text string) error {
	command, rest, _ := strings.Cut(strings.TrimSpace(text), " ")
	rest = strings.TrimSpace(rest)
	switch command {
	case "":
	case "/bye", "/exit", "/quit":
		return errLeave
	case "/help", "/?":
		fmt.Fprintln(c.stderr, chatHelp)
	case "/clear":
		c.turns = nil
		c.images = nil
	case "/system":
		c.system = rest
	case "/image":
		return c.attach(strings.Trim(rest, `"'`)) // terminals quote a file that is dropped on them
	case "/set":
		return c.set(rest)
	default:
		// A path such as /etc/hosts, or a pasted comment, is a message.
		if name, ok := strings.CutPrefix(command, "/"); ok && name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz") == "" {
			return fmt.Errorf(`there is no command %s; see /help, or send it as """%s"""`, command, command)
		}
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
		defer fmt.Fprintln(c.stderr)
		return c.ask(ctx, unquoteMessage(text))
	}
	return nil
}

// set also takes Ollama's forms, such as "parameter top_k 5" and "nothink".
func (c *conversation) set(text string) error {
	name, value, _ := strings.Cut(strings.TrimPrefix(text, "parameter "), " ")
	value = strings.TrimSpace(value)
	switch name {
	case "":
		return errors.New("usage: /set NAME VALUE")
	case "system":
		c.system = value
	case "verbose", "quiet":
		c.verbose = name == "verbose" && value != "false"
	case "nothink":
		return c.setThink("false")
	case "think":
		return c.setThink(cmp.Or(value, "true"))
	default:
		return c.setOption(name, value)
	}
	return nil
}

const tripleQuote = `"""`

// readMessage reads a line, or all the lines from one triple quote to the next.
func readMessage(ctx context.Context, terminal *liner.State) (string, error) {
	text, err := readChatLine(ctx, terminal, ">>> ")
	for err == nil && strings.HasPrefix(text, tripleQuote) && !strings.HasSuffix(text[len(tripleQuote):], tripleQuote) {
		var line string
		line, err = readChatLine(ctx, terminal, "... ")
		text += "\n" + line
	}
	return text, err
}

func unquoteMessage(text string) string {
	if inner, ok := strings.CutPrefix(text, tripleQuote); ok {
		return strings.Trim(strings.TrimSuffix(inner, tripleQuote), "\n")
	}
	return text
}

// readChatLine abandons the read when ctx ends, since liner cannot be interrupted.
func readChatLine(ctx context.Context, terminal *liner.State, prompt string) (string, error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = terminal.Prompt(prompt)
		if errors.Is(err, liner.ErrNotTerminalOutput) {
			err = errors.New("a chat needs a terminal for its output; to save an answer, give the prompt as an argument")
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		if line != "" {
			terminal.AppendHistory(line)
		}
		return line, err
	}
}
