package placement_test

import (
	"bufio"
	"iter"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/process"
	"github.com/evenpace/evenpace/internal/models/catalog"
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
	layersLine  = regexp.MustCompile(`- (RPC\d).*: +(\d+) layers(?: \( *(\d+) overflowing)?`)
	reducedLine = regexp.MustCompile(`context size reduced from \d+ to (\d+)`)
)

// engineLog starts the engine with a unified pool, and ends it when the caller has read enough,
// before it loads anything. llama-fit-params has no such pool, and so has larger sliding windows.
func engineLog(t *testing.T, model, cards string, flags ...string) iter.Seq[string] {
	return func(yield func(string) bool) {
		port, err := process.FreePort()
		if err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command(testengine.Path(t), append(flags, "--model", model, "--rpc", cards, "--kv-unified",
			"--fit-target", "512", "--load-mode", "none", "--verbosity", "4", "--offline", "--host", "127.0.0.1", "--port", port)...)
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
		for lines := bufio.NewScanner(log); lines.Scan() && !strings.Contains(lines.Text(), "load_tensors"); {
			if !yield(lines.Text()) {
				return
			}
			said.WriteString(lines.Text() + "\n")
		}
		t.Fatalf("the engine did not say what fits:\n%s", &said)
	}
}

// holdsWholly reports whether the engine keeps every layer and expert on the cards.
func holdsWholly(t *testing.T, model catalog.Model, cards string, shape engine.Shape) bool {
	whole := map[string]int{} // layers by card, in its latest attempt
	for line := range engineLog(t, model.Weights, cards, "--ctx-size", strconv.Itoa(shape.KVTokens), "--parallel", strconv.Itoa(shape.Slots)) {
		if match := layersLine.FindStringSubmatch(line); match != nil {
			layers, _ := strconv.Atoi(match[2])
			overflowing, _ := strconv.Atoi(match[3]) // zero where it is absent
			whole[match[1]] = layers - overflowing
		} else if strings.Contains(line, "no changes needed") {
			return true
		} else if strings.Contains(line, "fitting params to free memory took") {
			break
		}
	}
	sum := 0
	for _, layers := range whole {
		sum += layers
	}
	return sum > model.Header.Layers // the output layer is one more
}

func askEngine(t *testing.T, model string, trained int, cards string) (fit engineFit) {
	// The engine prints a table of memory for each attempt: the trained length,
	// then leastWindow, and then ways to leave layers on the CPU.
	window, tables := trained, []*engine.Memory{&fit.most, &fit.least}
	for line := range engineLog(t, model, cards, "--parallel", "4") {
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
