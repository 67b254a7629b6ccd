package pull

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/config"
)

// hubSettings are the variables that Hugging Face's own clients follow.
type hubSettings struct {
	endpoint string
	token    string
	// tokenWithheld is true where the user has forbidden sending a token.
	tokenWithheld bool
	offline       bool
	timeout       time.Duration
	caches        []string
	// err is a mistake in them. It stops only the pulls that need the hub.
	err error
}

func hubFromEnvironment() hubSettings {
	var h hubSettings
	// variable reads the first of the names that is set.
	variable := func(names ...string) string {
		for _, name := range names {
			text := config.Getenv(name)
			if err := config.CheckTyped(text); err != nil {
				h.err = errors.Join(h.err, fmt.Errorf("%s: %w", name, err))
			}
			if text != "" {
				return text
			}
		}
		return ""
	}
	user, _ := os.UserHomeDir()
	folder := func(names ...string) string {
		path := variable(names...)
		if rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/"); ok {
			return filepath.Join(user, rest)
		}
		return path
	}
	cacheHome := cmp.Or(folder("XDG_CACHE_HOME"), filepath.Join(user, ".cache"))
	home := cmp.Or(folder("HF_HOME"), filepath.Join(cacheHome, "huggingface"))

	h.endpoint = strings.TrimRight(cmp.Or(variable("HF_ENDPOINT"), "https://huggingface.co"), "/")
	h.offline = isTrue(variable("HF_HUB_OFFLINE"))
	seconds, _ := strconv.ParseInt(variable("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 32)
	h.timeout = time.Duration(seconds) * time.Second
	caches := []string{folder("LLAMA_CACHE"), folder("HF_HUB_CACHE"), filepath.Join(home, "hub")}
	h.caches = slices.DeleteFunc(caches, func(dir string) bool { return dir == "" })

	h.tokenWithheld = isTrue(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
	if h.tokenWithheld {
		return h
	}
	h.token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
	if h.token == "" {
		saved, _ := os.ReadFile(cmp.Or(folder("HF_TOKEN_PATH"), filepath.Join(home, "token")))
		h.token = strings.TrimSpace(string(saved))
	}
	return h
}

// isTrue reads a boolean as huggingface_hub does.
func isTrue(text string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(text))
}

// cached returns a repository's folder in each cache.
func (h hubSettings) cached(id string) (dirs []string) {
	for _, cache := range h.caches {
		dirs = append(dirs, filepath.Join(cache, "models--"+strings.ReplaceAll(id, "/", "--")))
	}
	return dirs
}

// withheldNote ends a message that asks for a token.
func (h hubSettings) withheldNote() string {
	if h.tokenWithheld {
		return "; no token is sent while HF_HUB_DISABLE_IMPLICIT_TOKEN is set"
	}
	return ""
}
