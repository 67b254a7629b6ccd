package doctor

import (
	"fmt"
	"slices"
	"testing"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/testkit/testlog"
)

// story is a made-up log and its reading. The healthy ones each resemble a fault.
type story struct {
	name  string
	want  reading
	write func(l *testlog.Log)
}

func (s story) log(seed uint64) string {
	l := testlog.New(seed)
	s.write(l)
	return l.String()
}

func TestStories(t *testing.T) {
	for _, s := range stories() {
		t.Run(s.name, func(t *testing.T) {
			for seed := range uint64(5) {
				s.want.check(t, diagnoseText(t, s.log(seed)))
			}
		})
	}
}

func stories() []story {
	return slices.Concat(ollamaStories, engineStories, vllmStories, otherStories)
}

var healthy = reading{verdict: diagnose.Healthy}

func answers(l *testlog.Log, n int, speed func(i int) float64) {
	for i := range n {
		l.Run(testlog.Task{Prompt: 40 + l.Random.IntN(100), Answer: 50 + l.Random.IntN(100), Speed: speed(i)})
	}
}

func engine(n int, speed func(i int) float64) func(*testlog.Log) {
	return func(l *testlog.Log) { l.EngineBoot(); answers(l, n, speed) }
}

func steadily(int) float64 { return 40 }

func conversation(l *testlog.Log, cached bool) {
	l.EngineBoot()
	for held := 0; held < 30000; {
		t := testlog.Task{Prompt: held + 20 + l.Random.IntN(150), Answer: 900, Speed: 40 / (1 + float64(held)/30000)}
		if cached {
			t.Cached = held
		}
		l.Run(t)
		held = t.Prompt + t.Answer
	}
}

var engineStories = []story{
	{"llama-server: steady", reading{verdict: diagnose.Healthy, requests: 40}, engine(40, steadily)},
	{"llama-server: one request", reading{verdict: diagnose.Inconclusive, requests: 1}, engine(1, steadily)},
	{"llama-server: drift", reading{problems: "progressive-slowdown", says: "little by little"},
		engine(60, func(i int) float64 { return 40 / (1 + float64(i)/30) })},
	{"llama-server: step", reading{problems: "progressive-slowdown", says: "at once"},
		engine(60, func(i int) float64 { return []float64{40, 15}[i/30] })},
	{"llama-server: erratic", reading{problems: "erratic-speed"},
		engine(60, func(i int) float64 { return []float64{40, 40, 12, 40}[i%4] })},
	{"llama-server: restarted with slower flags", healthy, func(l *testlog.Log) {
		engine(20, steadily)(l)
		engine(20, func(int) float64 { return 15 })(l)
	}},
	{"llama-server: long chat", reading{verdict: diagnose.Healthy, notes: "context-growth"}, func(l *testlog.Log) { conversation(l, true) }},
	{"llama-server: chat read again", reading{problems: "cache-miss"}, func(l *testlog.Log) { conversation(l, false) }},
	{"llama-server: unrelated documents", healthy, func(l *testlog.Log) {
		l.EngineBoot()
		for range 200 {
			l.Run(testlog.Task{Prompt: 800 + l.Random.IntN(1200), Answer: 30 + l.Random.IntN(100), Speed: 40})
		}
	}},
	{"llama-server: cannot rewind", reading{problems: "cache-miss", says: "cannot go back"}, func(l *testlog.Log) {
		l.EngineBoot()
		for range 4 {
			l.Engine("slot get_availabl: id  0 | task -1 | selected slot by LCP similarity, sim_best = 0.970 (> 0.100 thold), f_keep = 0.900")
			l.Run(testlog.Task{Prompt: 5000, Answer: 100, Speed: 40})
		}
	}},
	{"llama-server: crowded later on", reading{problems: "contention"}, func(l *testlog.Log) {
		engine(20, steadily)(l)
		for range 8 {
			t := testlog.Task{Prompt: 30, Answer: 100, Speed: 12}
			l.Run(t, t, t, t)
		}
	}},
	{"llama-server: crowded after each restart", reading{problems: "contention"}, func(l *testlog.Log) {
		for range 3 {
			engine(2, steadily)(l)
			t := testlog.Task{Prompt: 30, Answer: 100, Speed: 12}
			l.Run(t, t, t, t)
		}
	}},
	{"llama-server: behind a long prompt", reading{problems: "prefill-starves-decode"}, func(l *testlog.Log) {
		engine(15, steadily)(l)
		for range 3 {
			l.Run(testlog.Task{Prompt: 12000, Answer: 2, Speed: 20}, testlog.Task{Prompt: 30, Answer: 200, Speed: 3})
		}
	}},
	{"llama-server: cancelled at once", healthy, func(l *testlog.Log) { cancelled(l, 0.2) }},
	{"llama-server: cancelled and working on", reading{problems: "abandoned-work"}, func(l *testlog.Log) { cancelled(l, 45) }},
	{"llama-server: endless answer", reading{problems: "runaway-generation"}, func(l *testlog.Log) {
		engine(4, steadily)(l)
		t := l.Launch(testlog.Task{})
		for range 5 {
			l.Wait(50)
			l.Slot(t, "slot context shift, n_keep = 4, n_left = 4091, n_discard = 2045")
		}
	}},
	{"llama-server: KV cache full", reading{problems: "kv-pressure"}, func(l *testlog.Log) {
		engine(4, steadily)(l)
		for _, batch := range []int{1024, 512} {
			l.Engine("srv  update_slots: failed to find free space in the KV cache, retrying with smaller batch size, i = 0, n_batch = %d", batch)
		}
	}},
	{"llama-server: badly built and run", reading{problems: "slow-engine-build thread-oversubscription"}, func(l *testlog.Log) {
		l.Line("system_info: n_threads = 32 (n_threads_batch = 32) / 8 | CPU : SSE3 = 1 | LLAMAFILE = 1 | OPENMP = 1 |")
		engine(4, func(int) float64 { return 2 })(l)
	}},
	{"llama-server: 2024", reading{requests: 30, problems: "progressive-slowdown"}, func(l *testlog.Log) {
		for i := range 30 {
			tail := fmt.Sprintf(`| tid="1" timestamp=%d id_slot=0 id_task=%d`, 1720000000+10*i, 101*i)
			l.Line("INFO [   launch_slot_with_task] slot is processing task %s", tail)
			l.Line("INFO [           print_timings] prompt eval time     = %10.2f ms /    50 tokens (2.00 ms per token, 500.00 tokens per second) %s", l.About(100), tail)
			l.Line("INFO [           print_timings] generation eval time = %10.2f ms /   100 runs   (20.00 ms per token, 50.00 tokens per second) %s", l.About(2000+150*float64(i)), tail)
			l.Line("INFO [            update_slots] slot released %s n_ctx=4096 n_past=149 truncated=false", tail)
		}
	}},
}

func cancelled(l *testlog.Log, secondsToStop float64) {
	engine(5, steadily)(l)
	t := l.Launch(testlog.Task{})
	l.Wait(5)
	l.Engine("srv          stop: cancel task, id_task = %d", t.ID)
	l.Wait(secondsToStop)
	l.Slot(t, "stop processing: n_tokens = 400, truncated = 0")
}

func reports(l *testlog.Log, n int, answerRate float64, running, waiting int, kvPercent float64) {
	for range n {
		l.Report(answerRate, running, waiting, kvPercent)
	}
}

func rates(l *testlog.Log, prompt, answer float64, running, kvPercent int) {
	l.Wait(10)
	l.VLLM("Engine 000: Avg prompt throughput: %.1f tokens/s, Avg generation throughput: %.1f tokens/s, Running: %d reqs, "+
		"Waiting: 0 reqs, GPU KV cache usage: %d.0%%", prompt, l.About(answer), running, kvPercent)
}

var vllmStories = []story{
	{"vllm: load comes and goes", reading{verdict: diagnose.Healthy, requests: 60}, func(l *testlog.Log) {
		l.VLLM("No available shared memory broadcast block found in 60 seconds.") // while it compiles
		reports(l, 30, 1500, 40, 0, 92)
		reports(l, 30, 500, 10, 0, 20)
	}},
	{"vllm: long prompt", healthy, func(l *testlog.Log) {
		reports(l, 3, 50, 1, 0, 2)
		for i := range 12 {
			l.Report(0, 1, 0, 3+float64(i))
		}
		reports(l, 1, 50, 1, 0, 16)
	}},
	{"vllm: sequence limit", reading{problems: "queueing", says: "up to 30"}, func(l *testlog.Log) { reports(l, 9, 900, 16, 30, 12) }},
	{"vllm: KV cache full", reading{problems: "kv-pressure"}, func(l *testlog.Log) { reports(l, 9, 900, 16, 30, 99.5) }},
	{"vllm: hang", reading{problems: "stalled"}, func(l *testlog.Log) {
		reports(l, 3, 500, 9, 0, 20)
		reports(l, 12, 0, 9, 4, 20)
	}},
	{"vllm: drift", reading{problems: "progressive-slowdown"}, func(l *testlog.Log) {
		for i := range 80 {
			l.Report(1500/(1+float64(i)/40), 32, 0, 40)
		}
	}},
	{"vllm: aborted and working on", reading{problems: "abandoned-work"}, func(l *testlog.Log) {
		reports(l, 1, 50, 1, 0, 2)
		l.VLLM("Aborted request c-1.")
		for i := range 9 {
			rates(l, 0, 50, 1, 3+i)
		}
	}},
	{"vllm: behind long prompts", reading{problems: "prefill-starves-decode"}, func(l *testlog.Log) {
		for i := range 8 {
			rates(l, 0, 200, 4, 10+i)
		}
		for i := range 4 {
			rates(l, 9000, 4, 5, 30+10*i)
		}
	}},
	{"vllm: longer prompts later on", healthy, func(l *testlog.Log) {
		for i := range 80 {
			rates(l, float64(500+100*i), 1500/(1+float64(i)/40), 32, 40)
		}
	}},
	{"vllm: crash", reading{problems: "engine-crash", says: "once"}, func(l *testlog.Log) {
		reports(l, 3, 500, 9, 0, 20)
		l.VLLM("EngineCore encountered a fatal error.")
		l.VLLM("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.")
	}},
	{"vllm: V0 preempts, under InferX", reading{problems: "kv-pressure slow-load"}, func(l *testlog.Log) {
		l.Line("Standby 2026/03/04 08:00:00\nResuming 2026/03/04 08:58:00\nReady 2026/03/04 08:59:30")
		for range 3 {
			l.Wait(5)
			l.VLLM("Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 300.0 tokens/s, Running: 8 reqs, Swapped: 0 reqs, " +
				"Pending: 0 reqs, GPU KV cache usage: 98.0%%, CPU KV cache usage: 0.0%%.")
		}
		l.VLLM("Sequence group c-7 is preempted by PreemptionMode.RECOMPUTE mode because there is not enough KV cache space.")
	}},
}

func smiReport(thermal, licence string) string {
	return fmt.Sprintf(`==============NVSMI LOG==============
Attached GPUs                             : 1
GPU 00000000:01:00.0
    Product Name                          : NVIDIA A10-24Q
    Product Brand                         : NVIDIA RTX Virtual Workstation
    GPU Virtualization Mode
        Virtualization Mode               : VGPU
    vGPU Software Licensed Product
        License Status                    : %s
    Clocks Event Reasons
        Idle                              : Active
        SW Thermal Slowdown               : %s
    Processes
        Name                              : /home/alice/bin/ollama
`, licence, thermal)
}

var otherStories = []story{
	{"nvidia-smi: well", healthy, func(l *testlog.Log) { l.WriteString(smiReport("Not Active", "Licensed")) }},
	{"nvidia-smi: hot and unlicensed", reading{problems: "gpu-throttled vgpu-licence"}, func(l *testlog.Log) {
		l.WriteString(smiReport("Active", "Unlicensed"))
	}},
	{"llama-cpp-python: read again", reading{requests: 5, problems: "cache-miss"}, func(l *testlog.Log) {
		for i := range 5 {
			l.Line("Llama.generate: %d prefix-match found but partial kv removal not supported, re-evaluating full prompt", 2000+500*i)
			l.Line("llama_perf_context_print:        load time =     900.00 ms")
			l.Line("llama_perf_context_print: prompt eval time = %10.2f ms / %5d tokens (5.00 ms per token, 200.00 tokens per second)", l.About(11000), 2100+500*i)
			l.Line("llama_perf_context_print:        eval time = %10.2f ms /   100 runs   (20.00 ms per token, inf tokens per second)", l.About(2000))
			l.Line(`INFO:     203.0.113.7:5000%d - "POST /v1/chat/completions HTTP/1.1" 200 OK`, i)
		}
	}},
	{"profile: no prefix cache", reading{requests: 6, problems: "cache-miss"}, func(l *testlog.Log) {
		for i := range 6 {
			l.Line(`{"label": "run", "time": %d, "event": "RESULT", "name": "%s-8192-%d", "content": "my private question", "finish_reason": "stop", `+
				`"usage": {"prompt_tokens": 8190, "completion_tokens": 61}, "ttft_s": %.3f, "elapsed_s": 6.1, "decode_tps_approx": 30}`,
				1780000000+7*i, []string{"prefill", "reuse"}[i%2], i/2, l.About(4))
		}
	}},
	{"cortex: steady", reading{verdict: diagnose.Healthy, requests: 4}, func(l *testlog.Log) {
		for range 4 {
			l.Line("20260304 09:00:00.1 UTC 7 DEBUG [PrintTimings] PrintTimings: prompt eval time = %.1fms / 100 tokens (5.005 ms per token, 199.8 tokens per second) - llama_client_slot.cc:79", l.About(500))
			l.Line("20260304 09:00:00.1 UTC 7 DEBUG [PrintTimings] PrintTimings:        eval time = %.1f ms / 90 runs   (20 ms per token, 50 tokens per second) - llama_client_slot.cc:86", l.About(1800))
		}
	}},
	{"llama-swap: models by turns", reading{requests: 6, problems: "model-thrash", notes: "idle-reload"}, func(l *testlog.Log) {
		for i, model := range []string{"coder", "chat", "coder", "chat", "coder", "coder"} {
			if i == 5 {
				l.Line("[INFO] <coder> Unloading model, TTL of 300s reached")
			}
			l.Line("[INFO] <%s> Health check passed on http://localhost:5800/health", model)
			l.Line(`[INFO] Request 203.0.113.7 "POST /v1/chat/completions HTTP/1.1" 200 900 "Mozilla/5.0 (X11; alice)" %.9fs`, l.About(12))
		}
	}},
}
