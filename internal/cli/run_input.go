package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/infer"
)

// runFlags are spelled as `ollama run` spells them, where it has them.
type runFlags struct {
	system, format, think, keepAlive string
	options, images                  []string
	verbose, hideThinking, json      bool
}

func (f *runFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.system, "system", "", "the system prompt, in place of the model's own")
	flags.StringArrayVarP(&f.options, "option", "o", nil, "a sampling option as `name=value`, such as temperature=0 or num_predict=100")
	flags.StringArrayVar(&f.images, "image", nil, "a picture's `file`, for a model with vision")
	flags.StringVar(&f.format, "format", "", `"json", or a JSON schema that the answer must follow`)
	flags.StringVar(&f.think, "think", "", "true, false, low, medium, high or max")
	flags.Lookup("think").NoOptDefVal = "true"
	flags.BoolVar(&f.hideThinking, "hidethinking", false, "keep the model's thinking off standard error")
	flags.StringVar(&f.keepAlive, "keepalive", "", "how long a running server keeps the model loaded, such as 10m")
	flags.BoolVar(&f.verbose, "verbose", false, "show where each answer's time went")
	flags.BoolVar(&f.json, "json", false, "print the whole answer and its timings as JSON")
}

// conversation checks the flags, so that a mistake costs no download.
func (f *runFlags) conversation(model string) (*conversation, error) {
	c := &conversation{system: f.system, verbose: f.verbose, hideThinking: f.hideThinking, json: f.json}
	c.request = client.Chat{Call: client.Call{Model: model, KeepAlive: f.keepAlive}, Options: map[string]any{}}
	if _, err := time.ParseDuration(f.keepAlive); err != nil && f.keepAlive != "" {
		if _, err := strconv.Atoi(f.keepAlive); err != nil {
			return nil, fmt.Errorf("--keepalive must be seconds or a duration such as 10m, not %q", f.keepAlive)
		}
	}
	switch {
	case f.format == "json":
		c.request.Format = json.RawMessage(`"json"`)
	case json.Unmarshal([]byte(f.format), &map[string]any{}) == nil:
		c.request.Format = json.RawMessage(f.format)
	case f.format != "":
		return nil, errors.New(`--format must be "json" or a JSON schema object`)
	}
	var errs []error
	if f.think != "" {
		errs = append(errs, c.setThink(f.think))
	}
	for _, option := range f.options {
		name, value, _ := strings.Cut(option, "=")
		errs = append(errs, c.setOption(name, value))
	}
	for _, path := range f.images {
		errs = append(errs, c.attach(path))
	}
	return c, errors.Join(errs...)
}

func (c *conversation) setThink(value string) error {
	switch value {
	case "true", "false":
		c.request.Think = value == "true"
	case "low", "medium", "high", "max":
		c.request.Think = value
	default:
		return fmt.Errorf("think must be true, false, low, medium, high or max, not %q", value)
	}
	return nil
}

// setOption refuses a name that the server would ignore in silence.
func (c *conversation) setOption(name, value string) error {
	if name == "stop" && value != "" {
		stops, _ := c.request.Options[name].([]string)
		c.request.Options[name] = append(stops, value)
		return nil
	}
	parsed, err := infer.ParseOptions(map[string]json.RawMessage{name: json.RawMessage(value)})
	switch {
	case err != nil:
		return err
	case slices.Contains(parsed.LoadHints, name):
		return fmt.Errorf("option %q is for the server to decide; see `evenpace serve --help`", name)
	case reflect.ValueOf(parsed).IsZero():
		return fmt.Errorf("there is no option %q; the usual ones are temperature, top_p, top_k, seed, stop, num_predict and num_ctx", name)
	}
	c.request.Options[name] = json.RawMessage(value)
	return nil
}

func (c *conversation) attach(path string) error {
	image, err := os.ReadFile(path)
	if err == nil {
		c.images = append(c.images, image)
	}
	return err
}

// readPrompt puts the words after what is piped in, so that the question
// follows the document and a second question can reuse what was read.
func readPrompt(stdin io.Reader, words []string, stderr io.Writer) (string, error) {
	question := strings.Join(words, " ")
	if isTerminalFile(stdin) {
		return question, nil
	}
	// Some launchers leave a pipe open that they never write to.
	hint := time.AfterFunc(5*time.Second, func() {
		fmt.Fprintf(stderr, "waiting for standard input to end; if there is none to come, add < %s\n", os.DevNull)
	})
	const limit = 32 << 20 // far beyond any window
	// Windows PowerShell saves text as UTF-16, with a mark.
	piped, err := io.ReadAll(io.LimitReader(transform.NewReader(stdin, unicode.BOMOverride(encoding.Nop.NewDecoder())), limit+1))
	hint.Stop()
	switch {
	case err != nil:
		return "", fmt.Errorf("read standard input: %w", err)
	case len(piped) > limit:
		return "", fmt.Errorf("standard input is over %d MiB, more than any model can read", limit>>20)
	case !utf8.Valid(piped) || bytes.IndexByte(piped, 0) >= 0:
		return "", errors.New("standard input is not UTF-8 text; convert it, or pass a picture with --image")
	}
	document := strings.TrimRight(string(piped), " \t\r\n")
	if document == "" || question == "" {
		return document + question, nil
	}
	return document + "\n\n" + question, nil
}
