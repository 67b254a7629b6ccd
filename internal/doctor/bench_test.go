package doctor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/testkit/testlog"
)

// A block is longer than the part that is remembered for finding repeats, so
// that each copy of it is read in earnest.
const blockSize = 32 << 20

// shapes are logs in which nearly every line counts, which real ones are not.
var shapes = []struct {
	name  string
	write func(l *testlog.Log)
	save  saving
}{
	{name: "ollama-requests", write: chats},
	{name: "ollama-loads", write: func(l *testlog.Log) { l.Wait(400); loadAndChat(l, testlog.Load{GPULayers: 33, Request: true}, 3) }},
	{name: "llama-server", write: func(l *testlog.Log) {
		t := testlog.Task{Prompt: 300, Answer: 100, Speed: 12}
		l.Run(t, t, t, t)
	}},
	{name: "vllm", write: func(l *testlog.Log) { l.Report(900, 16, 3, 12) }},
	{name: "compose", write: chats, save: prefixed("\x1b[36mollama-1  |\x1b[0m ")},
	{name: "json-file", write: chats, save: wrappers["json-file"]},
	{name: "one-line", write: chats, save: func(log string) string { return strings.ReplaceAll(log, "\n", " ") }},
}

func chats(l *testlog.Log) {
	l.Wait(2)
	l.Gin(200, l.About(1.5), "POST", "/api/chat")
}

// BenchmarkDoctor reads and diagnoses logs of two sizes. Equal speeds show that
// time is linear. peak-MB is the most memory that the process held.
func BenchmarkDoctor(b *testing.B) {
	for _, shape := range shapes {
		b.Run(shape.name, func(b *testing.B) {
			path := writeBlock(b, shape.write, shape.save)
			perBlock := examineCopies(b, &copies{path: path, left: 1}).Requests
			for _, n := range []int{4, 32} {
				b.Run(fmt.Sprintf("%dMiB", n*blockSize>>20), func(b *testing.B) {
					debug.FreeOSMemory()
					var in *copies
					before, _ := host.ProcessUsage(os.Getpid())
					for b.Loop() {
						in = &copies{path: path, left: n}
						if got := examineCopies(b, in).Requests; got != n*perBlock || got == 0 {
							b.Fatalf("counted %d requests, want %d", got, n*perBlock)
						}
						in.measure()
					}
					after, _ := host.ProcessUsage(os.Getpid())
					b.SetBytes(in.bytes)
					b.ReportMetric(float64(in.bytes)*float64(b.N)/1e6/(after.CPU-before.CPU).Seconds(), "MB/cpu-s")
					b.ReportMetric(float64(in.peak)/1e6, "peak-MB")
				})
			}
		})
	}
}

func writeBlock(b *testing.B, write func(*testlog.Log), save saving) string {
	path := filepath.Join(b.TempDir(), "block.log")
	f, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	l := testlog.New(1)
	for size := 0; size < blockSize; l.Reset() {
		write(l)
		text := l.String()
		if save != nil {
			text = save(text)
		}
		n, err := f.WriteString(text)
		size += n
		if err != nil {
			b.Fatal(err)
		}
	}
	return path
}

func examineCopies(b *testing.B, in *copies) Result {
	var e Examination
	if err := e.Add("bench.log", in); err != nil {
		b.Fatal(err)
	}
	return e.Result()
}

// copies reads a file several times over, and watches memory meanwhile.
type copies struct {
	path  string
	left  int
	file  *os.File
	bytes int64
	peak  uint64
}

func (c *copies) Read(p []byte) (n int, err error) {
	if c.file == nil {
		c.left--
		if c.left < 0 {
			return 0, io.EOF
		}
		c.file, err = os.Open(c.path)
		if err != nil {
			return 0, err
		}
	}
	n, err = c.file.Read(p)
	if errors.Is(err, io.EOF) {
		err = c.file.Close()
		c.file = nil
	}
	c.bytes += int64(n)
	c.measure()
	return n, err
}

func (c *copies) measure() {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	c.peak = max(c.peak, samples[0].Value.Uint64()-samples[1].Value.Uint64())
}
