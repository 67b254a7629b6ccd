package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// CPU stands in ModelSettings.Devices for no GPU at all.
const CPU = "cpu"

// ModelSettings is what config.yaml sets for one model. A zero field leaves the
// choice to the server's own settings.
type ModelSettings struct {
	ContextLength, MaxContextLength int
	Parallel                        int
	KVCacheType                     string
	KeepAlive                       *time.Duration

	Devices      []string // the engine's ids for them, or CPU alone
	Draft        string   // a model's name, or the absolute path of a GGUF file
	ChatTemplate string   // its text
	Args         []string // for llama-server
}

// ownEngineKeys apply only to a model on llama-server.
var ownEngineKeys = []string{"context_length", "max_context_length", "parallel", "kv_cache_type", "devices", "draft", "chat_template", "args"}

func (f *file) readModelSetting(e entry, m *ModelSettings) {
	switch e.name {
	case "context_length":
		m.ContextLength = f.asForServer(e).ContextLength
	case "max_context_length":
		m.MaxContextLength = f.asForServer(e).MaxContextLength
	case "parallel":
		m.Parallel = f.asForServer(e).Parallel
	case "kv_cache_type":
		m.KVCacheType = f.asForServer(e).KVCacheType
	case "keep_alive":
		m.KeepAlive = new(f.asForServer(e).KeepAlive)
	case "devices":
		m.Devices = f.devices(e)
	case "draft":
		m.Draft = f.text(e)
		if strings.HasSuffix(strings.ToLower(m.Draft), ".gguf") {
			m.Draft = f.pathOf(e)
		}
	case "chat_template":
		m.ChatTemplate = f.contents(e)
	case "args":
		m.Args = f.engineArguments(e)
	}
}

// asForServer reads a value as the server's setting of the same name is read.
func (f *file) asForServer(e entry) (s Settings) {
	key := Keys[slices.IndexFunc(Keys, func(k Key) bool { return k.Name == e.name })]
	if err := key.apply(&s, value{text: f.text(e), source: f.at(e.key) + ": " + e.name, dir: filepath.Dir(f.path)}); err != nil {
		f.errs = append(f.errs, err)
	}
	return s
}

func (f *file) devices(e entry) []string {
	var ids []string
	if list, ok := e.value.(*ast.SequenceNode); ok {
		ids = f.list(e.name, list)
	} else {
		ids = splitList(f.text(e))
	}
	isCPU := func(id string) bool { return strings.EqualFold(id, CPU) || strings.EqualFold(id, "none") }
	if !slices.ContainsFunc(ids, isCPU) {
		return ids
	}
	if len(ids) > 1 {
		f.fail(e.key, "devices is either cpu or a list of GPUs: what does not fit on those goes to the CPU anyway")
	}
	return []string{CPU}
}

func (f *file) pathOf(e entry) string {
	path, err := absolute(f.text(e), filepath.Dir(f.path))
	if err != nil {
		f.fail(e.key, "%s: %v", e.name, err)
	}
	return path
}

func (f *file) contents(e entry) string {
	if strings.Contains(f.text(e), "{{") {
		f.fail(e.key, "%s takes the path of a file, not a template's text", e.name)
		return ""
	}
	data, err := os.ReadFile(f.pathOf(e))
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		f.fail(e.key, "%s: %v", e.name, err)
	} else if len(data) == 0 {
		f.fail(e.key, "%s names an empty file", e.name)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func (f *file) engineArguments(e entry) []string {
	list, ok := e.value.(*ast.SequenceNode)
	if !ok {
		f.fail(e.key, "args must be a list, such as [--ubatch-size, 1024]")
		return nil
	}
	args := f.list(e.name, list)
	for _, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			continue
		}
		if strings.ContainsAny(arg, " =") {
			f.fail(e.key, "args: write %q as two items, the option and its value", arg)
		} else if instead := reservedArgument(arg); instead != "" {
			f.fail(e.key, "args cannot have %s: %s", arg, instead)
		}
	}
	return args
}

// reservedArguments are llama-server's options that would break evenpace's count
// of slots, tokens or memory, or its privacy. A name that ends in * is a prefix.
var reservedArguments = map[string]string{
	"-c --ctx-size -fitc --fit-ctx --kv-unified-per-slot": "set context_length instead",
	"-np --parallel": "set parallel instead",
	"-ctk -ctv --cache-type-k --cache-type-v":         "set kv_cache_type instead",
	"-dev --device -fitt --fit-target --rpc":          "set devices or gpu_overhead instead",
	"-md --model-draft --spec-draft-model":            "set draft instead",
	"--chat-template --chat-template-file --no-jinja": "set chat_template instead",
	"-m --model -mu --model-url -hf* --hf-* -dr --docker-repo -mm --mmproj --mmproj-url --models-* --lora --lora-scaled":     "a model's files come from its Modelfile",
	"--host --port --api-* --ssl-* --threads-http -to --timeout --tools --agent --mcp-* --ui* --webui* --sleep-idle-seconds": "evenpace alone talks to the engine",
	"-no-kvu --no-kv-unified --swa-full --context-shift -cram --cache-ram --cache-reuse --cache-idle-slots --slot-save-path --no-slots " +
		"-ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-* -nocb --no-cont-batching --no-prefill-assistant": "evenpace manages the slots and what they hold",
	"--embedding --embeddings --rerank --reranking --reasoning-format --skip-chat-parsing": "it would change the form of the engine's answers",
	"-v --verbose -lv --verbosity --log-* -h --help --version":                             "evenpace reads the engine's log, which must hold no prompts",
}

// reservedArgument returns why an option is refused, or nothing.
func reservedArgument(arg string) string {
	arg = strings.ReplaceAll(arg, "_", "-") // as the engine reads it
	for names, reason := range reservedArguments {
		for name := range strings.FieldsSeq(names) {
			prefix, isPrefix := strings.CutSuffix(name, "*")
			if arg == name || isPrefix && strings.HasPrefix(arg, prefix) {
				return reason
			}
		}
	}
	return ""
}
