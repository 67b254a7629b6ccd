package logread

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/evenpace/evenpace/internal/host"
)

// maxReport bounds the text kept of nvidia-smi's reports. One card takes 15 kB.
const maxReport = 2 << 20

// smiReports collects the output of nvidia-smi for host.ParseGPUs, which
// needs it as lines.
type smiReports struct {
	text    []byte
	numbers []int // of each line of text in the input
	left    int   // lines to keep, since the last sign of a report
}

var (
	// What is left of wrappers: a stamp, Docker's JSON, or the cell of a table.
	smiWrapper = regexp.MustCompile(`^(?:\| )?(?:\{"log":"|\d{4}-\d\d-\d\d[T ][\d:.]+\S* (?:std\w+ [FP] )?)|\n".*$`)
	smiCell    = regexp.MustCompile(`^\|? *([^|]*?) *\|[| ]*$`)
	smiService = regexp.MustCompile(`^(Product Name.*) \S+ \| *$`)
	// The lines that ParseGPUs reads, for finding them again where the breaks were lost.
	smiLines = regexp.MustCompile(`GPU [0-9A-Fa-f]{4,8}:[0-9A-Fa-f:.]+|Product Name +: [^:|]*? +(?:\S+ \| +)?Product Brand|` +
		`(?:SW Power Cap|[SH]W (?:Thermal |Power Brake )?Slowdown) +: Active|GPU Current Temp +: \d+|` +
		`GPU UUID +: \S+|Virtualization Mode +: \S+|License Status +: \S+|(?:Max )?Clocks +Graphics +: \d+ MHz +SM +: \d+`)
)

// smiSigns are headings, and the fields that people paste alone. Every line of
// every log is searched for them, so they go by a letter that is rare in logs.
var smiSigns = []struct {
	letter byte
	texts  [][]byte
}{
	{'V', [][]byte{[]byte("NVSMI LOG"), []byte("NVIDIA-SMI")}},
	{'U', [][]byte{[]byte("GPU 0000")}},
	{'w', [][]byte{[]byte("Slowdown")}},
	{'L', [][]byte{[]byte("License Status")}},
}

func hasSMISign(text []byte) bool {
	for _, sign := range smiSigns {
		if bytes.IndexByte(text, sign.letter) >= 0 &&
			slices.ContainsFunc(sign.texts, func(t []byte) bool { return bytes.Contains(text, t) }) {
			return true
		}
	}
	return false
}

func (r *smiReports) take(l line) {
	const linesPerCard = 500
	if hasSMISign(l.text) {
		r.left = linesPerCard
	}
	if r.left == 0 || len(r.text) > maxReport {
		return
	}
	r.left--
	r.add(smiWrapper.ReplaceAll(l.text, nil), l.number)
}

func (r *smiReports) add(text []byte, number int) {
	if bytes.Count(text, []byte(" : ")) > 2 {
		text = bytes.Join(smiLines.FindAll(text, -1), []byte("\n"))
		for _, word := range []string{"Product Brand", "Graphics", "SM "} {
			text = bytes.ReplaceAll(text, []byte(" "+word), []byte("\n"+word))
		}
	}
	for part := range bytes.SplitSeq(text, []byte("\n")) {
		part = smiService.ReplaceAll(part, []byte("$1"))
		if cell := smiCell.FindSubmatch(part); cell != nil {
			part = cell[1]
		}
		r.text = append(append(r.text, bytes.ReplaceAll(part, []byte("\u00a0"), []byte(" "))...), '\n')
		r.numbers = append(r.numbers, number)
	}
}

func (r *smiReports) gpus() []host.GPU {
	gpus := host.ParseGPUs(string(r.text))
	if len(gpus) == 0 && len(r.text) > 0 {
		// An excerpt lacks the heading of its card.
		r.numbers = slices.Insert(r.numbers, 0, r.numbers[0])
		gpus = slices.DeleteFunc(host.ParseGPUs("GPU 0:0:0.0\n"+string(r.text)), func(g host.GPU) bool {
			return g.Licence.Line == 0 && g.Throttles == nil
		})
	}
	place := func(line *int, text *string) {
		if *line > 0 {
			*line = r.numbers[*line-1]
		}
		*text = string(appendSafe(nil, []byte(*text)))
	}
	for i := range gpus {
		g := &gpus[i]
		place(&g.Line, &g.Name)
		place(&g.Licence.Line, &g.Licence.Text)
		for j := range g.Throttles {
			place(&g.Throttles[j].Line, &g.Throttles[j].Text)
		}
	}
	return worstOfEach(gpus)
}

// worstOfEach keeps one report of each card, where nvidia-smi ran in a loop.
func worstOfEach(gpus []host.GPU) []host.GPU {
	faults := func(g host.GPU) int {
		if g.Unlicensed() {
			return len(g.Throttles) + 10
		}
		return len(g.Throttles) + min(1, g.Licence.Line)
	}
	var kept []host.GPU
	for _, g := range gpus {
		if at := slices.IndexFunc(kept, func(k host.GPU) bool { return k.Bus == g.Bus }); at < 0 {
			kept = append(kept, g)
		} else if faults(g) > faults(kept[at]) {
			kept[at] = g
		}
	}
	return kept
}
