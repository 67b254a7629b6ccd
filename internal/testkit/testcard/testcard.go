// Package testcard gives tests a GPU where there is none: a stand-in card, which
// has a size and runs out of memory, or the Vulkan back end on a software driver.
// Each comes as the path of an engine that sees it, so tests can run side by side.
package testcard

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/testkit"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

// Card is a running scripts/stand-in-card.
type Card struct {
	Address string // as --rpc takes it
	Engine  string // a llama-server that sees this card alone, as RPC0

	dir    string
	server *process.Process
}

// New starts a card of that many MiB, which ends with the test.
func New(t testing.TB, mib int) *Card {
	t.Helper()
	engine := testengine.Path(t)
	if _, err := os.Stat(filepath.Join(filepath.Dir(engine), "ggml-rpc-server")); err != nil || runtime.GOOS != "linux" {
		testkit.Missing(t, "a stand-in card needs Linux, and ggml-rpc-server beside the engine")
	}
	testkit.Program(t, "cc")
	card, err := Start(t.TempDir(), engine, mib)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(card.Close)
	return card
}

// Start is New for a program that is not a test. The card keeps its files in dir.
func Start(dir, engine string, mib int) (*Card, error) {
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	c := &Card{Address: "127.0.0.1:" + port, Engine: filepath.Join(dir, "llama-server"), dir: dir}
	// Only a load has this flag: evenpace also runs the engine to ask about it and its devices.
	atLoad := fmt.Sprintf(`case " $* " in *" --slot-save-path "*) mv %s %s 2>/dev/null ;; esac`, quote(c.file("next")), quote(c.file("neighbour")))
	if err := wrap(c.Engine, engine, atLoad, "export LLAMA_ARG_RPC="+c.Address); err != nil {
		return nil, err
	}
	var log bytes.Buffer
	c.server, err = process.Start(process.Spec{
		Path: testkit.RepoPath("scripts/stand-in-card"), Args: []string{port, strconv.Itoa(mib), dir},
		Env: []string{"EVENPACE_ENGINE=" + engine}, Output: &log,
	})
	if err != nil {
		return nil, err
	}
	for {
		if connection, err := net.Dial("tcp", c.Address); err == nil {
			return c, connection.Close()
		}
		select {
		case <-c.server.Done():
			return nil, errors.Join(fmt.Errorf("the stand-in card did not start: %s", strings.TrimSpace(log.String())), c.server.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Close stops the card.
func (c *Card) Close() { c.server.Kill() }

func (c *Card) file(name string) string { return filepath.Join(c.dir, name) }

// Neighbour is what another program takes of the card, in MiB.
type Neighbour struct {
	Seen int
	// Unseen is reported as free, and refused when asked for: as if it were
	// taken just after the engine had looked.
	Unseen int
}

// Share changes the card's neighbour now.
func (c *Card) Share(n Neighbour) error { return c.write("neighbour", n) }

// ShareAtNextLoad changes it when an engine next loads a model, which is after that load was planned.
func (c *Card) ShareAtNextLoad(n Neighbour) error { return c.write("next", n) }

func (c *Card) write(name string, n Neighbour) error {
	return host.ReplaceFile(c.file(name), fmt.Appendln(nil, n.Seen, n.Unseen))
}

// Usage is the card's own account of what engines have asked of it.
type Usage struct {
	Bytes          int64 // in use now
	Given, Refused int   // buffers, since the card started
}

// Usage reads that account.
func (c *Card) Usage() (u Usage, err error) {
	text, err := os.ReadFile(c.file("usage"))
	if err == nil {
		_, err = fmt.Sscan(string(text), &u.Bytes, &u.Given, &u.Refused)
	}
	return u, err
}
