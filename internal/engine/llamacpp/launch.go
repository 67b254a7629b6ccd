package llamacpp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/install"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// checkpoints is how many copies of its sliding-window or recurrent state each
// slot keeps in RAM, and puts in a saved conversation. Three reach back over the
// opening of the last answer. More reach earlier turns, and are kept where they are small.
func (l Launch) checkpoints() int {
	const most, fewest, room = 6, 3, 1 << 30
	switch {
	case !l.hasCheckpoints():
		return 0
	case most*l.Model.Header.StateBytes > room:
		return fewest
	}
	return most
}

// firstSharedSlidingBuild is the oldest build known to run several conversations
// of a sliding-window model in one KV pool. Build 9222 aborts on that.
const firstSharedSlidingBuild = 10488

// Launch describes an engine to start. It is an engine.Launcher.
type Launch struct {
	Build install.Build
	Model catalog.Model
	engine.Spec

	FlashAttention string // "on", "off", or empty for the engine's choice
	KVCacheType    string
	SaveDir        string // where Save and Restore find their files
}

// Needs says what this build can do with this model.
func (l Launch) Needs() engine.Needs {
	needs := engine.Needs{Checkpoints: l.checkpoints()}
	// A build from a source archive does not know its number. This flag is as recent.
	recent := l.Build.Number >= firstSharedSlidingBuild || l.Build.Has("--load-mode")
	needs.BatchLogits = !recent
	if l.Model.Header.Attention == catalog.SlidingWindow && !recent {
		needs.MaxSlots = 1
	}
	return needs
}

// Start starts an engine of that size.
func (l Launch) Start(ctx context.Context, spec engine.Spec) (engine.Engine, error) {
	l.Spec = spec
	return Start(ctx, l)
}

// hasCheckpoints reports whether a slot goes back only to the engine's checkpoints.
func (l Launch) hasCheckpoints() bool { return l.Model.Header.Attention != catalog.FullAttention }

// arguments returns the command line, without the address.
func (l Launch) arguments() []string {
	model := l.Model
	args := []string{
		"--model", model.Weights,
		"--ctx-size", strconv.Itoa(l.KVTokens),
		"--parallel", strconv.Itoa(l.Slots),
		"--threads", strconv.Itoa(l.Threads),
		// Each open connection holds one of these, idle or not.
		"--threads-http", strconv.Itoa(connections(l.Slots) + 2),
		"--slot-save-path", l.SaveDir,
		"--cache-ram", "0", // or the engine clears idle slots behind our back
		"--verbosity", "4", // placement is logged only from here on
		"--log-colors", "off",
		"--kv-unified", "--jinja", "--offline", "--no-ui", "--no-warmup", "--no-context-shift",
	}
	// Never --swa-full: in a shared pool, one slot overwrites what another is
	// later rewound to, and the engine answers wrongly.
	if l.hasCheckpoints() {
		args = append(args, "--ctx-checkpoints", strconv.Itoa(l.checkpoints()))
		if l.Build.Has("--checkpoint-min-step") {
			args = append(args, "--checkpoint-min-step", "0")
		} else {
			args = append(args, "--checkpoint-every-n-tokens", "-1")
		}
	}
	if !model.Can(catalog.Completion) {
		// An input is pooled within one batch.
		args = append(args, "--embeddings", "--batch-size", strconv.Itoa(l.Window), "--ubatch-size", strconv.Itoa(l.Window))
	}
	if model.Can(catalog.Rerank) {
		args = append(args, "--reranking")
	}
	if model.Projector != "" {
		args = append(args, "--mmproj", model.Projector)
	}
	if len(model.Adapters) > 0 {
		args = append(args, "--lora", strings.Join(model.Adapters, ","))
	}
	if len(model.MetadataOverrides) > 0 {
		args = append(args, "--override-kv", strings.Join(model.MetadataOverrides, ","))
	}
	if l.FlashAttention != "" {
		args = append(args, "--flash-attn", l.FlashAttention)
	}
	if l.KVCacheType != "" {
		args = append(args, "--cache-type-k", l.KVCacheType, "--cache-type-v", l.KVCacheType)
	}
	if model.Draft != nil {
		args = append(args, "--model-draft", model.Draft.Weights)
		if l.Build.Has("--spec-type") {
			args = append(args, "--spec-type", cmp.Or(draftTypes[model.Draft.Header.Architecture], "draft-simple"))
		}
	}
	return slices.Concat(args, l.deviceArguments(), model.Settings.Args)
}

// draftTypes are the kinds of speculation for drafts that are not whole models.
var draftTypes = map[string]string{"eagle3": "draft-eagle3", "dflash": "draft-dflash", "gemma4-assistant": "draft-mtp"}

// layout names all that the meaning of a saved state depends on. The engine
// takes options from its environment too, and those may change it.
func (l Launch) layout() string {
	options := slices.DeleteFunc(os.Environ(), func(pair string) bool { return !strings.HasPrefix(pair, "LLAMA_ARG_") })
	slices.Sort(options)
	if l.Model.Header.Attention == catalog.SlidingWindow {
		// What was saved under --swa-full may be damaged, and must never match.
		options = append(options, "checkpoints")
	}
	options = append(options, l.Model.Settings.Args...)
	if l.Model.Draft != nil {
		options = append(options, l.Model.Draft.Weights)
	}
	return digest(l.Model.FilesDigest, l.Model.MetadataOverrides, l.Build.ID, l.FlashAttention, cmp.Or(l.KVCacheType, "f16"), options)
}

func digest(parts ...any) string {
	return fmt.Sprintf("%.10x", sha256.Sum256(fmt.Appendln(nil, parts...)))
}

// connections is the most that we open: a stream for each slot, a few for
// tokenizing, and one to ping it.
func connections(slots int) int { return slots + 8 }
