//go:build unix

package main

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// withModel returns a maker of commands whose home has the endless model "words".
func withModel(t *testing.T) func(args ...string) *exec.Cmd {
	env := append(environment(t, t.TempDir()), "TERM=xterm")
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "evenpace", args...)
		cmd.Env = env
		return cmd
	}
	if output, err := command("create", "words", "--from", testmodel.Path(t, testmodel.Llama)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return command
}

// terminal is the user's side of a command's terminal.
type terminal struct {
	t      *testing.T
	file   *os.File
	output chan []byte
	unread []byte
}

func startOnTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	file, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 120})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	screen := &terminal{t: t, file: file, output: make(chan []byte, 1<<16)}
	go func() {
		defer close(screen.output)
		for buffer := make([]byte, 4096); ; {
			n, err := file.Read(buffer)
			if err != nil {
				return
			}
			screen.output <- bytes.Clone(buffer[:n])
		}
	}()
	return screen
}

// after types keys and waits for pattern, whose last group it returns.
func (s *terminal) after(keys, pattern string) string {
	s.t.Helper()
	if _, err := s.file.WriteString(keys); err != nil {
		s.t.Fatal(err)
	}
	for want, timeout := regexp.MustCompile(pattern), time.After(time.Minute); ; {
		if at := want.FindSubmatchIndex(s.unread); at != nil {
			group := s.unread[at[len(at)-2]:at[len(at)-1]]
			s.unread = s.unread[at[1]:]
			return string(group)
		}
		select {
		case more, open := <-s.output:
			s.unread = append(s.unread, more...)
			if open {
				continue
			}
		case <-timeout:
		}
		s.t.Fatalf("after %q, want %s; the screen has %q", keys, pattern, s.unread)
	}
}

const (
	nextPrompt   = `\n[^\n]*>>> `
	ctrlC, ctrlD = "\x03", "\x04"
)

func TestChat(t *testing.T) {
	cmd := withModel(t)("run", "words", "--verbose")
	screen := startOnTerminal(t, cmd)
	promptTokens := func(keys string) int {
		n, _ := strconv.Atoi(screen.after(keys, `(?s)prompt +\S+ s +(\d+) tokens.*`+nextPrompt))
		return n
	}
	screen.after("", nextPrompt)

	// The model never stops by itself, and a finished answer would show its times.
	screen.after("hi\r", `( \w{3}){30}`)
	if rest := screen.after(ctrlC, `(?s).*?`+nextPrompt); regexp.MustCompile(`tokens|error`).MatchString(rest) {
		t.Errorf("Ctrl-C did not just stop the answer: %q", rest)
	}
	// The editor shows its prompt just before it takes over Ctrl-C, and echoes only after.
	screen.after("half a line", `half a line`)
	screen.after(ctrlC, nextPrompt)
	screen.after("/set num_predict 3\r", nextPrompt)
	continued := promptTokens("hi\r")
	screen.after("/clear\r", nextPrompt)
	fresh := promptTokens("hi\r")
	if continued < 2*fresh+25 {
		t.Errorf("a prompt has %d tokens after the stopped answer and %d after /clear", continued, fresh)
	}

	screen.after("/clear\r", nextPrompt)
	screen.after(`"""hi`+"\r", `\.\.\. `)
	if got := promptTokens(`hi"""` + "\r"); got != fresh+3 {
		t.Errorf("two lines have %d tokens, want %d", got, fresh+3)
	}
	screen.after("/nope\r", `(?s)there is no command /nope.*`+nextPrompt)
	screen.after(ctrlD, "\n")
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func TestChatEndsWhenTerminated(t *testing.T) {
	cmd := withModel(t)("run", "words")
	startOnTerminal(t, cmd).after("", nextPrompt)
	_ = cmd.Process.Signal(syscall.SIGTERM)
	err := cmd.Wait()
	if cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("want an orderly exit, got %v", err)
	}
}

func TestOneAnswerIsCutShort(t *testing.T) {
	command := withModel(t)
	for code, cut := range map[int]func(*exec.Cmd, io.Closer) error{
		130: func(cmd *exec.Cmd, _ io.Closer) error { return cmd.Process.Signal(os.Interrupt) },
		0:   func(_ *exec.Cmd, stdout io.Closer) error { return stdout.Close() },
	} {
		cmd := command("run", "words", "hi")
		stdout, err := cmd.StdoutPipe()
		if err != nil || cmd.Start() != nil {
			t.Fatal("cannot start the command", err)
		}
		if _, err := io.ReadFull(stdout, make([]byte, 20)); err != nil || cut(cmd, stdout) != nil {
			t.Fatal("no answer to cut short", err)
		}
		err = cmd.Wait()
		if cmd.ProcessState.ExitCode() != code {
			t.Errorf("want exit code %d, got %v", code, err)
		}
	}
}
