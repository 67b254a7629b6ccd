package config

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"
)

// Getenv reads a variable without the quotes that unit files, Compose files and
// cmd.exe leave in.
func Getenv(name string) string {
	return strings.TrimSpace(strings.Trim(strings.TrimSpace(os.Getenv(name)), `"'`))
}

const curlyQuotes = "“”„‟‘’‚‛«»‹›＂＇"

// CheckTyped finds what word processors and web pages put into a value, where
// neither YAML nor a shell would remove it. A curly quote inside a value, as in
// a folder called Tom’s, is the user's own. The error never repeats the value,
// which may be a key.
func CheckTyped(text string) error {
	text = strings.TrimSpace(text)
	if strings.Trim(text, curlyQuotes) != text {
		return errors.New(`curly quotes (“ ” or ‘ ’) would become part of the value: type straight ones (") or none`)
	}
	for _, r := range text {
		if r == unicode.ReplacementChar {
			return errors.New("the value holds a character that is not UTF-8: type it afresh, and save the file as UTF-8")
		}
		if isInvisible(r) {
			return fmt.Errorf("the value holds an invisible character (%U), as pasted text may: type it afresh", r)
		}
	}
	return nil
}

// isInvisible leaves out the joiners, which are part of some scripts and emoji.
func isInvisible(r rune) bool {
	return unicode.Is(unicode.Cf, r) && !unicode.Is(unicode.Join_Control, r)
}
