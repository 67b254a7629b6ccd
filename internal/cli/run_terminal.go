package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

// lineWriter streams text and leaves the cursor at the start of a line.
type lineWriter struct {
	w       io.Writer
	dim     bool
	midLine bool
}

func (l *lineWriter) write(text string) error {
	l.midLine = !strings.HasSuffix(text, "\n")
	if l.dim {
		text = "\x1b[2m" + text + "\x1b[0m"
	}
	_, err := io.WriteString(l.w, text)
	return err
}

func (l *lineWriter) end() {
	if l.midLine {
		fmt.Fprintln(l.w)
		l.midLine = false
	}
}

// isANSITerminal reports whether w takes escape sequences. The old Windows
// console, which does not, sets neither variable.
func isANSITerminal(w io.Writer) bool {
	name := os.Getenv("TERM")
	return isTerminalFile(w) && name != "dumb" && name+os.Getenv("WT_SESSION") != ""
}

// showWait counts the seconds of a long wait on a terminal, until end erases
// the line. end may be called again.
func showWait(w io.Writer, label string) (end func()) {
	if !isANSITerminal(w) {
		return func() {}
	}
	ended, erased := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(erased)
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for seconds := 1; ; seconds++ {
			select {
			case <-ticker.C:
				fmt.Fprintf(w, "\r%.70s (%d s)", label, seconds)
			case <-ended:
				if seconds > 1 {
					fmt.Fprint(w, "\r\x1b[K")
				}
				return
			}
		}
	}()
	return sync.OnceFunc(func() {
		close(ended)
		<-erased
	})
}

func isTerminalFile(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
