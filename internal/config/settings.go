// Package config reads the settings from flags, the environment and
// config.yaml, and checks them once at start.
package config

import (
	"cmp"
	"net"
	"time"
)

// Settings is the checked configuration. Where a comment says "automatic",
// zero leaves the choice to the server.
type Settings struct {
	Home         string   // holds all state
	Host         string   // host:port to listen on, or to reach
	Scheme       string   // "https" where Host is reached through a TLS proxy; else empty
	BasePath     string   // that proxy's path prefix
	APIKeys      []string // any of them opens the server; each is its own tenant
	Origins      []string // allowed browser origins besides the local ones
	OllamaModels string   // an Ollama store to read in place; may not exist

	Engine       string // path of a llama-server
	EngineSource string // "official", "conda", or empty for the first that works

	MaxLoadedModels  int           // automatic: as many as fit
	MaxQueue         int           // waiting requests beyond this get a 503
	Parallel         int           // slots per model; automatic
	ContextLength    int           // the starting window; automatic
	MaxContextLength int           // the largest window; automatic
	Threads          int           // automatic
	KeepAlive        time.Duration // negative is for ever
	LoadTimeout      time.Duration // how long a load may go without progress
	MemoryLimit      int64         // bytes of RAM for all models; automatic
	GPUOverhead      int64         // bytes to leave free on each GPU
	FlashAttention   string        // "on", "off", or empty for automatic
	KVCacheType      string        // such as "f16" or "q8_0"; automatic

	SaveConversations bool
	CacheSize         int64 // bytes of saved conversations
	CacheMaxAge       time.Duration
	CacheDailyWrites  int64 // bytes

	SortTools bool // sort tool lists by name, for clients that shuffle them
	Watchdog  bool
	Debug     bool

	// Both are by the name under "models" in config.yaml.
	Models        map[string]ExternalModel
	ModelSettings map[string]ModelSettings
}

// Default returns the settings of a user who has set nothing. It reads nothing
// from the machine, and so names no Ollama store.
func Default(home string) Settings {
	return Settings{
		Home:              home,
		Host:              "127.0.0.1:" + defaultPort,
		MaxQueue:          512,
		KeepAlive:         30 * time.Minute,
		LoadTimeout:       5 * time.Minute,
		SaveConversations: true,
		CacheSize:         10 << 30,
		CacheMaxAge:       7 * day,
		CacheDailyWrites:  50 << 30,
		Watchdog:          true,
	}
}

// URL is where a client reaches the server. A server that listens on every
// interface is reached on loopback.
func (s Settings) URL() string {
	host, port, _ := net.SplitHostPort(s.Host)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return cmp.Or(s.Scheme, "http") + "://" + net.JoinHostPort(host, port) + s.BasePath
}

// ExternalModel is a model served by another OpenAI-compatible engine. It has
// either a Command or a URL.
type ExternalModel struct {
	Command []string          // "${PORT}" stands for the port to listen on
	Env     map[string]string // added to the command's environment
	URL     string
	Model   string // the name that the engine knows it by; automatic
	APIKey  string
	Memory  int64 // bytes of RAM that the command takes; automatic
	VRAM    int64 // bytes of GPU memory that it takes; automatic
}
