package placement_test

import (
	"bufio"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
)

// engineFit is what llama-server's own --fit makes of a model, with four slots and a unified pool.
type engineFit struct {
	window      int           // the largest that is wholly on the cards, or zero
	most, least engine.Memory // for the trained length, and for leastWindow if that did not fit
}

// leastWindow is the smallest that the engine tries.
const leastWindow = 4096

var (
	deviceLine  = regexp.MustCompile(`- RPC\d.*\( *(\d+) =`)
	hostLine    = regexp.MustCompile(`- Host +\| +(\d+) =`)
	reducedLine = regexp.MustCompile(`context size reduced from \d+ to (\d+)`)
)

// askEngine reads the engine's log until it has decided, and ends it before it loads anything.
// llama-fit-params would be simpler, but has no unified pool, and so larger sliding windows.
func askEngine(t *testing.T, model string, trained int, cards string) (fit engineFit) {
	t.Helper()
	port, err := process.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(testengine.Path(t), "--model", model, "--rpc", cards, "--parallel", "4", "--kv-unified",
		"--fit-target", "512", "--load-mode", "none", "--verbosity", "4", "--offline", "--host", "127.0.0.1", "--port", port)
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()

	var said strings.Builder
	// The engine prints a table of memory for each attempt: the trained length,
	// then leastWindow, and then ways to leave layers on the CPU.
	window, tables := trained, []*engine.Memory{&fit.most, &fit.least}
	for lines := bufio.NewScanner(log); lines.Scan(); {
		line := lines.Text()
		said.WriteString(line + "\n")
		switch {
		case deviceLine.MatchString(line) && len(tables) == 0:
			return fit
		case deviceLine.MatchString(line):
			tables[0].VRAM += int64(number(deviceLine, line)) * mib
		case hostLine.MatchString(line): // the last of a table
			tables[0].RAM = int64(number(hostLine, line)) * mib
			tables = tables[1:]
		case reducedLine.MatchString(line):
			window = number(reducedLine, line)
		case strings.Contains(line, "no changes needed"), strings.Contains(line, "entire model"):
			fit.window = window
			return fit
		}
	}
	t.Fatalf("the engine did not say what fits:\n%s", &said)
	return fit
}

func number(pattern *regexp.Regexp, line string) int {
	n, _ := strconv.Atoi(pattern.FindStringSubmatch(line)[1]) // it matched digits
	return n
}

// total is the memory for a window, on the cards and off them. It grows in a straight line.
func (f engineFit) total(window, trained int) int64 {
	least, most := f.least.RAM+f.least.VRAM, f.most.RAM+f.most.VRAM
	return least + (most-least)*int64(window-leastWindow)/int64(trained-leastWindow)
}
