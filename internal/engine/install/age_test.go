package install

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
)

func TestAnOldEngineIsRefused(t *testing.T) {
	for _, test := range []struct {
		number int
		flags  []string
		want   string
	}{
		{9221, neededFlags, "too old: it is build 9221, and evenpace needs 9222"},
		{1, neededFlags[1:], "too old: it has no --cache-ram"},
		{9222, neededFlags, ""},
		{37, neededFlags, ""}, // from a shallow clone
	} {
		settings := config.Default(t.TempDir())
		settings.Engine = filepath.Join(settings.Home, "engine")
		script := fmt.Sprintf("#!/bin/sh\necho '--ctx-size --slot-save-path %s'\necho 'version: %d (abc)'\n", strings.Join(test.flags, " "), test.number)
		if err := os.WriteFile(settings.Engine, []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
		_, err := Current(t.Context(), settings)
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("build %d: got %v, want %q", test.number, err, test.want)
		}
	}
}
