package doctor

import (
	"fmt"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit/testlog"
)

const card = "NVIDIA GeForce RTX 4090"

func loadAndChat(l *testlog.Log, load testlog.Load, chats int) {
	load.Model = max(load.Model, 'a')
	load.Window = max(load.Window, 2048)
	load.Seconds = max(load.Seconds, l.About(3))
	l.OllamaLoad(load)
	l.Chat(4, load.Seconds)
	for range chats - 1 {
		l.Wait(5)
		l.Chat(4, 0)
	}
}

func onGPU(l *testlog.Log, chats int) {
	l.OllamaBoot(card)
	loadAndChat(l, testlog.Load{GPULayers: 33}, chats)
}

// burst is requests that arrive together and are served in turn.
func burst(l *testlog.Log, requests int, seconds float64) {
	began := l.Now
	for range requests {
		l.Chat(seconds, l.Now.Sub(began).Seconds())
	}
}

var ollamaStories = []story{
	{"ollama: steady", reading{verdict: diagnose.Healthy, requests: 80}, func(l *testlog.Log) { onGPU(l, 80) }},
	{"ollama: no GPU", healthy, func(l *testlog.Log) { l.OllamaBoot(""); loadAndChat(l, testlog.Load{}, 5) }},
	{"ollama: answers of all lengths", healthy, func(l *testlog.Log) {
		onGPU(l, 1)
		for range 200 {
			l.Chat(0.3+20*l.Random.Float64()*l.Random.Float64(), 0)
		}
	}},
	{"ollama: restarted with a larger context", healthy, func(l *testlog.Log) {
		for i := range 3 {
			l.OllamaBoot(card)
			loadAndChat(l, testlog.Load{GPULayers: 33, Window: 4096 << i}, 2)
		}
	}},
	{"ollama: four slots in use", healthy, func(l *testlog.Log) {
		l.OllamaBoot(card)
		loadAndChat(l, testlog.Load{GPULayers: 33, Slots: 4}, 40)
		for range 20 {
			l.Wait(75)
			for range 4 { // to the second, so the lines are the same
				l.Gin(200, 70, "POST", "/api/embed")
			}
		}
	}},
	{"ollama: slowdown", reading{problems: "progressive-slowdown", says: "little by little"}, func(l *testlog.Log) {
		onGPU(l, 1)
		for i := range 200 {
			l.Chat(1+float64(i)/50, 0)
		}
	}},
	{"ollama: queue", reading{requests: 121, problems: "queueing"}, func(l *testlog.Log) {
		onGPU(l, 1)
		for i := range 15 {
			burst(l, i+1, 2) // latency rises with the queue, and the server stays as fast
		}
	}},
	{"ollama: num_ctx by turns", reading{problems: "reload-thrash", says: "num_ctx 8192 → 2048"}, func(l *testlog.Log) {
		l.OllamaBoot(card)
		for i := range 5 {
			loadAndChat(l, testlog.Load{GPULayers: 33, Window: 8192 >> (i % 2 * 2), Slots: 2, Request: true}, 1)
		}
	}},
	{"ollama: models by turns", reading{problems: "model-thrash", notes: "vram-wait"}, func(l *testlog.Log) {
		l.OllamaBoot(card)
		for i := range 6 {
			for range 3 * min(i, 1) {
				l.Ollama(`"gpu VRAM usage didn't recover within timeout" seconds=%v`, l.About(5.3))
			}
			loadAndChat(l, testlog.Load{Model: 'a' + byte(i%2), GPULayers: 33}, 1)
		}
	}},
	{"ollama: pauses", reading{problems: "idle-reload", says: "3 times"}, func(l *testlog.Log) {
		l.OllamaBoot(card)
		for range 4 {
			loadAndChat(l, testlog.Load{GPULayers: 33, Request: true}, 2)
			l.Wait(400)
		}
	}},
	{"ollama: too large", reading{problems: "partial-offload slow-load", says: "20 of 33"}, func(l *testlog.Log) {
		l.OllamaBoot(card)
		loadAndChat(l, testlog.Load{GPULayers: 20, Seconds: 95}, 3)
	}},
	{"ollama: GPU lost in a container", reading{problems: "cpu-fallback"}, func(l *testlog.Log) {
		onGPU(l, 3)
		l.Wait(900)
		l.OllamaLoad(testlog.Load{Model: 'a', Window: 2048, GPULayers: 33})
		l.Line("ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected")
		l.Line("llm_load_tensors: offloaded 33/33 layers to GPU")
		l.Line("llm_load_tensors:        CPU buffer size =  4096.00 MiB")
		l.Wait(2)
		l.Ollama(`"llama runner started in 2.00 seconds"`)
		l.Chat(50, 2)
	}},
	{"ollama: GPU lost over a restart", reading{problems: "cpu-fallback"}, func(l *testlog.Log) {
		onGPU(l, 3)
		l.OllamaBoot("")
		loadAndChat(l, testlog.Load{}, 2)
	}},
	{"ollama: impatient client", reading{problems: "load-aborted", says: "twice"}, func(l *testlog.Log) {
		l.OllamaBoot(card)
		for range 2 {
			l.OllamaLoad(testlog.Load{Model: 'a', Window: 2048, GPULayers: 33})
			l.Wait(30)
			l.Ollama(`"client connection closed before server finished loading, aborting load"`)
			l.Ollama(`"error loading llama server" error="timed out waiting for llama runner to start: context canceled"`)
			l.Gin(499, l.About(30), "POST", "/api/generate")
		}
	}},
	{"ollama: crash", reading{problems: "engine-crash", says: "once: it ran out of GPU memory"}, func(l *testlog.Log) {
		onGPU(l, 3)
		l.Line("CUDA error: out of memory")
		l.Line("SIGSEGV: segmentation violation")
		l.Ollama(`"llama runner terminated" error="exit status 2"`)
		l.Gin(500, l.About(2), "POST", "/api/chat")
		loadAndChat(l, testlog.Load{GPULayers: 33}, 2)
	}},
	{"ollama: hang", reading{problems: "stalled"}, func(l *testlog.Log) {
		onGPU(l, 6)
		for range 3 {
			l.Wait(130)
			l.Gin(500, 120, "POST", "/api/chat")
		}
	}},
	{"ollama: no room, long prompts", reading{problems: "memory-pressure prompt-truncated", says: "9,000 tokens"}, func(l *testlog.Log) {
		onGPU(l, 3)
		l.Ollama(`"truncating input prompt" limit=2048 prompt=9000 keep=4 new=2048`)
		l.Chat(9, 0)
		l.Ollama(`"model request too large for system" error="model requires more system memory (40.1 GiB) than is available (28.0 GiB)"`)
	}},
	{"ollama 0.30: a fast and a slow model at once", reading{verdict: diagnose.Healthy, requests: 40}, func(l *testlog.Log) {
		l.OllamaBoot(card)
		var next [2]int
		for i := range 40 {
			model := min(i, 1) * (i % 3) / 2
			if i == 0 || i == 2 {
				l.Ollama(`"starting llama-server" cmd="/usr/lib/ollama/llama-server --model /m/sha256-%d123456789 --port 4000%[1]d -c 4096 -np 1"`, model)
				l.Line("srv    load_model: loading model '/m/sha256-%d123456789'\nsrv  llama_server: model loaded", model)
				l.Wait(2)
				l.Ollama(`"llama-server started in 2.00 seconds"`)
				l.Ollama(`"loaded runners" count=%d`, model+1)
			}
			tokens := 60 + l.Random.IntN(200)
			seconds := l.About(float64(tokens) / []float64{90, 20}[model])
			head := fmt.Sprintf("id  0 | task %d |", next[model])
			next[model] += tokens + 2
			l.Line("slot launch_slot_: %s processing task, is_child = 0", head)
			l.Line("slot print_timing: %s prompt eval time = %.2f ms / 20 tokens", head, l.About(40))
			l.Line("slot print_timing: %s        eval time = %.2f ms / %d tokens", head, 1000*seconds, tokens)
			l.Line("slot      release: %s stop processing: n_tokens = %d, truncated = 0", head, 19+tokens)
			l.Wait(seconds + 5)
			l.Gin(200, seconds+0.1, "POST", "/api/chat")
		}
	}},
	{"ollama: an excerpt of starts and requests", reading{problems: "reload-thrash", says: "num_ctx"}, func(l *testlog.Log) {
		for i := range 4 {
			l.OllamaLoad(testlog.Load{Model: 'a', Window: 2048 << (i % 2), GPULayers: 33})
			for range 3 {
				l.Wait(150)
				l.Gin(200, l.About(20), "POST", "/api/chat")
			}
		}
	}},
	{"ollama: a vGPU", reading{verdict: diagnose.Healthy, notes: "vgpu-licence"}, func(l *testlog.Log) {
		l.OllamaBoot("GRID A100D-20C")
		loadAndChat(l, testlog.Load{GPULayers: 33}, 3)
	}},
}
