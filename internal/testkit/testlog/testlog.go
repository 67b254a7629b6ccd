// Package testlog writes made-up logs in other servers' formats, for the faults
// that the real servers cannot be made to show on a machine without a GPU.
// Every log names the user alice and holds a key and a prompt, which no report
// may repeat.
package testlog

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// Secrets are in the logs and must not be in a report.
var Secrets = []string{"alice", "hunter2", "my private question", "203.0.113.7"}

// Log is a log being written, with its clock.
type Log struct {
	strings.Builder
	Now    time.Time
	Random *rand.Rand
	began  time.Time
	task   int
}

// New starts a log. The same seed gives the same noise.
func New(seed uint64) *Log {
	start := time.Date(2026, 3, 4, 9, 0, 0, 0, time.UTC)
	return &Log{Now: start, began: start, Random: rand.New(rand.NewPCG(seed, 1))}
}

// Line writes a line as it is.
func (l *Log) Line(format string, args ...any) { fmt.Fprintf(l, format+"\n", args...) }

// Wait moves the clock on.
func (l *Log) Wait(seconds float64) { l.Now = l.Now.Add(duration(seconds)) }

// About is a value with a few percent of noise.
func (l *Log) About(value float64) float64 { return value * (0.96 + 0.08*l.Random.Float64()) }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// Ollama writes one of Ollama's own entries.
func (l *Log) Ollama(format string, args ...any) {
	l.Wait(0.003)
	l.Line("time=%s level=INFO source=server.go:42 msg=%s", l.Now.Format("2006-01-02T15:04:05.000Z"), fmt.Sprintf(format, args...))
}

// OllamaBoot starts Ollama, on the named GPU or on none.
func (l *Log) OllamaBoot(gpu string) {
	l.Ollama(`"server config" env="map[HTTPS_PROXY:http://alice:hunter2@proxy OLLAMA_KEEP_ALIVE:5m0s OLLAMA_MODELS:/home/alice/models OLLAMA_NUM_PARALLEL:0]"`)
	l.Ollama(`"Listening on 203.0.113.7:11434 (version 0.9.1)"`)
	if gpu == "" {
		l.Ollama(`"no compatible GPUs were discovered"`)
		l.Ollama(`"inference compute" id=0 library=cpu name="" total="32.0 GiB" available="28.0 GiB"`)
		return
	}
	l.Ollama(`"inference compute" id=0 library=cuda name=%q total="24.0 GiB" available="23.0 GiB"`, gpu)
}

// Load is a load by Ollama of a model of 33 layers and 4 GiB.
type Load struct {
	Model     byte // a hexadecimal digit, repeated to make its digest
	Window    int
	Slots     int
	GPULayers int
	Seconds   float64 // zero leaves it unfinished
	Request   bool    // the options come in a load request, as from 0.11.5
}

// OllamaLoad loads a model.
func (l *Log) OllamaLoad(load Load) {
	path := "/home/alice/models/blobs/sha256-" + strings.Repeat(string(load.Model), 64)
	slots := max(1, load.Slots)
	port := 40000 + l.Random.IntN(9999)
	l.Ollama(`"system memory" total="32.0 GiB" free="28.0 GiB" free_swap="0 B"`)
	if load.Request {
		l.Ollama(`"starting runner" cmd="/home/alice/bin/ollama runner --ollama-engine --port %d"`, port+1)
		l.Ollama(`"starting runner" cmd="/home/alice/bin/ollama runner --model %s --port %d"`, path, port)
		l.Ollama(`load request="{Operation:commit LoraPath:[] Parallel:%d BatchSize:512 FlashAttention:false KvSize:%d KvCacheType: NumThreads:8 GPULayers:%d[] UseMmap:true}"`,
			slots, slots*load.Window, load.GPULayers)
	} else {
		l.Ollama(`"starting llama server" cmd="/home/alice/bin/ollama runner --model %s --ctx-size %d --batch-size 512 --n-gpu-layers %d --threads 8 --parallel %d --port %d"`,
			path, slots*load.Window, load.GPULayers, slots, port)
	}
	if load.Seconds == 0 {
		return
	}
	l.Line("load_tensors: offloaded %d/33 layers to GPU", load.GPULayers)
	if load.GPULayers > 0 {
		l.Line("load_tensors:        CUDA0 model buffer size = %8.2f MiB", 120*float64(load.GPULayers))
	}
	l.Line("load_tensors:   CPU_Mapped model buffer size = %8.2f MiB", 4096-120*float64(load.GPULayers))
	l.Wait(load.Seconds)
	l.Ollama(`"llama runner started in %.2f seconds"`, load.Seconds)
	if load.Request {
		l.Ollama(`"llama runner started in %.2f seconds"`, load.Seconds+0.003)
	}
}

// Gin writes the access line of a request that ends now.
func (l *Log) Gin(status int, seconds float64, method, path string) {
	took := duration(seconds)
	if took > time.Minute {
		took = took.Truncate(time.Second)
	}
	l.Line(`[GIN] %s | %d | %13v | %15s | %-7s  "%s"`, l.Now.Format("2006/01/02 - 15:04:05"), status, took, "203.0.113.7", method, path)
}

// Chat is a request to Ollama that takes about so long, after waiting so long.
func (l *Log) Chat(seconds, waited float64) {
	seconds = l.About(seconds)
	l.Ollama(`"chat request" prompt="my private question: what is \"offloaded 1/33 layers to GPU\"?"`)
	l.Wait(seconds)
	l.Gin(200, seconds+waited, "POST", "/api/chat")
}

// Engine writes an entry of llama-server, stamped with its uptime.
func (l *Log) Engine(format string, args ...any) {
	l.Wait(0.00001)
	up := l.Now.Sub(l.began).Microseconds()
	l.Line("%d.%02d.%03d.%03d I %s", up/60e6, up/1e6%60, up/1e3%1000, up%1000, fmt.Sprintf(format, args...))
}

// EngineBoot starts llama-server.
func (l *Log) EngineBoot() {
	l.began = l.Now
	l.task = 0
	l.Wait(l.About(0.3))
	l.Engine("srv    load_model: loading model '/home/alice/small-model.gguf'")
	l.Wait(l.About(2))
	l.Engine("srv  llama_server: model loaded")
}

// Task is a request to llama-server.
type Task struct {
	Slot, ID               int
	Prompt, Cached, Answer int
	Speed                  float64 // of the answer, in tokens a second; prompts are read at 200
}

// Seconds gives the times of a task's prompt and answer.
func (t Task) Seconds() (prompt, answer float64) {
	return float64(t.Prompt-t.Cached) / 200, float64(t.Answer) / t.Speed
}

// Launch begins a task.
func (l *Log) Launch(t Task) Task {
	t.ID = l.task
	t.Speed = l.About(t.Speed)
	l.task += t.Answer + 1
	l.Slot(t, "processing task, is_child = 0")
	return t
}

// Slot writes an entry about a task.
func (l *Log) Slot(t Task, format string, args ...any) {
	l.Engine("slot update_slots: id %2d | task %d | %s", t.Slot, t.ID, fmt.Sprintf(format, args...))
}

// Finish ends a task now.
func (l *Log) Finish(t Task) {
	prompt, answer := t.Seconds()
	head := fmt.Sprintf("slot print_timing: id %2d | task %d |", t.Slot, t.ID)
	l.Engine("%s prompt eval time = %10.2f ms / %5d tokens (    5.00 ms per token,   200.00 tokens per second)", head, 1000*prompt, t.Prompt-t.Cached)
	l.Engine("%s        eval time = %10.2f ms / %5d tokens (%8.2f ms per token, %8.2f tokens per second)", head, 1000*answer, t.Answer, 1000/t.Speed, t.Speed)
	l.Slot(t, "stop processing: n_tokens = %d, truncated = 0", t.Prompt+t.Answer-1)
}

// Run runs tasks that begin together, given in the order in which they end.
func (l *Log) Run(tasks ...Task) {
	for i := range tasks {
		tasks[i].Slot = i
		tasks[i] = l.Launch(tasks[i])
	}
	began := l.Now
	for _, t := range tasks {
		prompt, answer := t.Seconds()
		if end := began.Add(duration(prompt + answer)); end.After(l.Now) {
			l.Now = end
		}
		l.Finish(t)
	}
	l.Wait(l.About(3))
}

// VLLM writes an entry of vLLM.
func (l *Log) VLLM(format string, args ...any) {
	l.Line("(APIServer pid=1) INFO %s [loggers.py:12] %s", l.Now.Format("01-02 15:04:05"), fmt.Sprintf(format, args...))
}

// Report writes vLLM's next report, after a request if tokens moved.
func (l *Log) Report(answerRate float64, running, waiting int, kvPercent float64) {
	l.Wait(10)
	if answerRate > 0 {
		l.VLLM("Received request c-%d: prompt: 'my private question: EngineDeadError?', params: SamplingParams(n=1)", l.Now.Unix())
		l.Line(`(APIServer pid=1) INFO:     203.0.113.7:%d - "POST /v1/chat/completions HTTP/1.1" 200 OK`, 40000+l.Random.IntN(9999))
	}
	l.VLLM("Engine 000: Avg prompt throughput: %.1f tokens/s, Avg generation throughput: %.1f tokens/s, Running: %d reqs, Waiting: %d reqs, "+
		"GPU KV cache usage: %.1f%%, Prefix cache hit rate: 50.0%%", l.About(answerRate/2), l.About(answerRate), running, waiting, kvPercent)
}
