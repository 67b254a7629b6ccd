package testcard

import (
	"os"
	"strings"
	"syscall"
)

// wrap writes a shell script that runs some lines, and then becomes the engine.
func wrap(path, engine string, lines ...string) error {
	script := "#!/bin/sh\n" + strings.Join(lines, "\n") + "\nexec " + quote(engine) + ` "$@"` + "\n"
	// A child forked meanwhile would hold the file open, and running it would fail as "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, []byte(script), 0o755)
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
