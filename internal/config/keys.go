package config

import (
	"math"
	"strings"
	"time"
)

// Key is one setting, under all its names.
type Key struct {
	Name   string // as in config.yaml
	Ollama string // the matching variable of Ollama's, if any
	Help   string
	// Kind is "bool", "int", "size", "duration", "path", "list" or "string".
	Kind string
	// Secret keys have no flag, since any user of the machine can read a command line.
	Secret bool

	set func(*Settings, string) error
}

// Flag is the key's name on the command line, without the dashes.
func (k Key) Flag() string { return strings.ReplaceAll(k.Name, "_", "-") }

// Variable is the key's name in the environment.
func (k Key) Variable() string { return "EVENPACE_" + strings.ToUpper(k.Name) }

// Keys lists every setting but Home, which holds the file, and Models, which
// only the file may give.
var Keys = []Key{
	{Name: "host", Ollama: "OLLAMA_HOST", Kind: "string",
		Help: "address to listen on (default 127.0.0.1:11434)",
		set:  setHost},
	{Name: "api_key", Kind: "list", Secret: true,
		Help: "keys that open the server",
		set:  into(parseAPIKeys, func(s *Settings) *[]string { return &s.APIKeys })},
	{Name: "origins", Ollama: "OLLAMA_ORIGINS", Kind: "list",
		Help: "browser origins to allow besides the local ones; * is a wildcard",
		set:  into(parseOrigins, func(s *Settings) *[]string { return &s.Origins })},
	{Name: "ollama_models", Ollama: "OLLAMA_MODELS", Kind: "path",
		Help: "an Ollama store to read in place (default ~/.ollama/models)",
		set:  into(parseText, func(s *Settings) *string { return &s.OllamaModels })},

	{Name: "engine", Kind: "path",
		Help: "the llama-server to run (default: find or install one)",
		set:  into(parseText, func(s *Settings) *string { return &s.Engine })},
	{Name: "engine_source", Kind: "string",
		Help: "where to install llama-server from: official, conda or auto",
		set:  into(parseChoice("official", "conda"), func(s *Settings) *string { return &s.EngineSource })},

	{Name: "max_loaded_models", Ollama: "OLLAMA_MAX_LOADED_MODELS", Kind: "int",
		Help: "most models resident at once (default: as many as fit)",
		set:  into(parseCount(0, math.MaxInt32), func(s *Settings) *int { return &s.MaxLoadedModels })},
	{Name: "max_queue", Ollama: "OLLAMA_MAX_QUEUE", Kind: "int",
		Help: "waiting requests beyond this get a 503 (default 512)",
		set:  into(parseCount(1, math.MaxInt32), func(s *Settings) *int { return &s.MaxQueue })},
	{Name: "parallel", Ollama: "OLLAMA_NUM_PARALLEL", Kind: "int",
		Help: "requests that one model serves at once (default: automatic)",
		set:  into(parseCount(0, maxSlots), func(s *Settings) *int { return &s.Parallel })},
	{Name: "context_length", Ollama: "OLLAMA_CONTEXT_LENGTH", Kind: "int",
		Help: "the window that a model starts with, in tokens (default: automatic)",
		set:  into(parseCount(0, math.MaxInt32), func(s *Settings) *int { return &s.ContextLength })},
	{Name: "max_context_length", Kind: "int",
		Help: "the largest that a window may grow, in tokens (default: what the model and the memory allow)",
		set:  into(parseCount(0, math.MaxInt32), func(s *Settings) *int { return &s.MaxContextLength })},
	{Name: "threads", Kind: "int",
		Help: "engine threads (default: the cores that we may use)",
		set:  into(parseCount(0, maxThreads), func(s *Settings) *int { return &s.Threads })},
	{Name: "keep_alive", Ollama: "OLLAMA_KEEP_ALIVE", Kind: "duration",
		Help: "idle time before a model goes to standby; -1 is for ever (default 30m)",
		set:  into(parseDuration, func(s *Settings) *time.Duration { return &s.KeepAlive })},
	{Name: "load_timeout", Ollama: "OLLAMA_LOAD_TIMEOUT", Kind: "duration",
		Help: "how long a load may go without progress; 0 is no limit (default 5m)",
		set:  into(parseTimeLimit, func(s *Settings) *time.Duration { return &s.LoadTimeout })},
	{Name: "memory_limit", Kind: "size",
		Help: "RAM for all models together, such as 24GiB (default: automatic)",
		set:  into(parseSize, func(s *Settings) *int64 { return &s.MemoryLimit })},
	{Name: "gpu_overhead", Ollama: "OLLAMA_GPU_OVERHEAD", Kind: "size",
		Help: "memory to leave free on each GPU",
		set:  into(parseSize, func(s *Settings) *int64 { return &s.GPUOverhead })},
	{Name: "flash_attention", Ollama: "OLLAMA_FLASH_ATTENTION", Kind: "string",
		Help: "on, off or auto",
		set:  into(parseSwitch, func(s *Settings) *string { return &s.FlashAttention })},
	{Name: "kv_cache_type", Ollama: "OLLAMA_KV_CACHE_TYPE", Kind: "string",
		Help: "precision of the KV cache, such as f16 or q8_0 (default: automatic)",
		set:  into(parseChoice(kvCacheTypes...), func(s *Settings) *string { return &s.KVCacheType })},

	{Name: "save_conversations", Kind: "bool",
		Help: "keep conversations on disk, so that they need not be read again (default true)",
		set:  into(parseBool, func(s *Settings) *bool { return &s.SaveConversations })},
	{Name: "cache_size", Kind: "size",
		Help: "disk space for saved conversations (default 10GiB)",
		set:  into(parseBudget, func(s *Settings) *int64 { return &s.CacheSize })},
	{Name: "cache_max_age", Kind: "duration",
		Help: "how long an unused conversation is kept; 0 is no limit (default 7d)",
		set:  into(parseTimeLimit, func(s *Settings) *time.Duration { return &s.CacheMaxAge })},
	{Name: "cache_daily_writes", Kind: "size",
		Help: "most that saving may write in a day (default 50GiB)",
		set:  into(parseBudget, func(s *Settings) *int64 { return &s.CacheDailyWrites })},

	{Name: "sort_tools", Kind: "bool",
		Help: "sort tool lists by name, for clients that shuffle them",
		set:  into(parseBool, func(s *Settings) *bool { return &s.SortTools })},
	{Name: "watchdog", Kind: "bool",
		Help: "replace an engine that has slowed down (default true)",
		set:  into(parseBool, func(s *Settings) *bool { return &s.Watchdog })},
	{Name: "debug", Ollama: "OLLAMA_DEBUG", Kind: "bool",
		Help: "log more",
		set:  into(parseDebug, func(s *Settings) *bool { return &s.Debug })},
}

// llama.cpp's own limits.
const (
	maxSlots   = 256
	maxThreads = 512
)

var kvCacheTypes = []string{"f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"}

// into joins a parser to the field that it fills.
func into[T any](parse func(string) (T, error), field func(*Settings) *T) func(*Settings, string) error {
	return func(s *Settings, text string) (err error) {
		*field(s), err = parse(text)
		return err
	}
}
