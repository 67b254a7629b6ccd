package install

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// HideConfig returns the KEY=value pairs that keep the build from reading the
// user's llama.cpp/config.ini. It has no flag for that, and nothing hides the
// one in /etc. Drivers use the same variables, so one is set only where it
// leads to such a file.
func (b Build) HideConfig() []string {
	dirs := map[string]string{"XDG_CONFIG_HOME": cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config"))}
	if runtime.GOOS == "windows" {
		dirs = map[string]string{"APPDATA": os.Getenv("APPDATA"), "PROGRAMDATA": os.Getenv("PROGRAMDATA")}
	}
	var pairs []string
	for name, dir := range dirs {
		if exists(os.DirFS(dir), "llama.cpp/config.ini") {
			pairs = append(pairs, name+"="+filepath.Join(filepath.Dir(b.Path), "no-config"))
		}
	}
	return pairs
}

// probeEnv is what the build runs with while we examine it.
func (b Build) probeEnv() []string {
	// On an abort it would run a debugger on itself.
	return slices.Concat(b.Env, b.HideConfig(), []string{"GGML_NO_BACKTRACE=1"})
}
