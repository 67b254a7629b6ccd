package diagnose

import (
	"cmp"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// anyServer keys the fix for the servers that have none of their own.
const anyServer timing.Server = ""

// fixFor gives a cause's fix in a server's own settings.
func fixFor(code Code, server timing.Server) string {
	byServer := fixes[code]
	if server == timing.LlamaSwap && byServer[server] == "" && byServer[timing.LlamaServer] != "" {
		return byServer[timing.LlamaServer] + " The flags go in the model's cmd."
	}
	return cmp.Or(byServer[server], byServer[anyServer])
}

const (
	lostGPUFix = "Check that nvidia-smi works where the server runs. In a container, restart the container; " +
		"after a suspend, reload the nvidia_uvm kernel module; after a driver update, reboot. Then restart the server."
	machineSlowdownFix = "Look at the machine and the requests rather than the server: while it is slow, " +
		`run "evenpace doctor" there, or give it the output of nvidia-smi -q.`
	ifRestartFails = ` If that does not help, the cause is the machine: run "evenpace doctor" on it while it is slow.`
	fasterDisk     = "Keep the model on a local solid-state disk, not on a network share or a Windows folder mounted into Docker or WSL."
	stablePrefix   = "Keep the start of the prompt the same from turn to turn: no time of day, no reordered tools."
)

var fixes = map[Code]map[timing.Server]string{
	ProgressiveSlowdown: {
		anyServer:       "Restart the server and send the same request again." + ifRestartFails,
		timing.Ollama:   `Unload the model ("ollama stop MODEL") and send the same request again. If that cures it, update Ollama, and meanwhile send keep_alive 0 with a request now and then.` + ifRestartFails,
		timing.Evenpace: `Leave the watchdog on: it replaces an engine that has drifted. "evenpace stop MODEL" does so at once.` + ifRestartFails,
	},
	ErraticSpeed: {
		anyServer: `Something else competes for the GPU, the CPU or memory, or the machine is hot. Run "evenpace doctor" on it during a slow answer.`,
		timing.Jan: "Something competes for the GPU during those answers, perhaps Jan's own window as it draws them. " +
			"Send the same prompt without streaming to see, and update Jan.",
	},
	ReloadThrash: {
		anyServer: "Make every client send the same options for this model.",
		timing.Ollama: "Make every client send the same options, or none: set num_ctx once, in the Modelfile or with OLLAMA_CONTEXT_LENGTH. " +
			"In Open WebUI, set them on the model and not in the chat, so that title and tag requests use them too.",
	},
	IdleReload: {
		anyServer:          "Keep the model loaded for longer.",
		timing.Ollama:      "Set OLLAMA_KEEP_ALIVE=24h, or -1 for ever. A keep_alive in a request overrides it, so check the client too.",
		timing.LlamaServer: "Raise --sleep-idle-seconds, or leave it out.",
		timing.LlamaSwap:   "Raise the model's ttl, or remove it.",
		timing.Evenpace:    "Set EVENPACE_KEEP_ALIVE to a longer time, or to -1 for ever.",
	},
	ModelThrash: {
		anyServer:          "Use fewer or smaller models, so that they fit in memory together.",
		timing.Ollama:      "Use one model for side tasks too, or make them fit together: a smaller num_ctx, smaller models, and OLLAMA_MAX_LOADED_MODELS above 1.",
		timing.LlamaServer: "Raise --models-max if they fit in memory together, or use fewer models.",
		timing.LlamaSwap:   "Put the models in one group with swap: false if they fit in memory together, or use fewer.",
		timing.Evenpace:    "Raise EVENPACE_MAX_LOADED_MODELS if they fit in memory together, or use fewer or smaller models.",
	},
	SlowLoad: {
		anyServer:          fasterDisk,
		timing.Ollama:      fasterDisk + " OLLAMA_MODELS moves them; in Docker, use a named volume.",
		timing.LlamaServer: fasterDisk + " On a slow disk, --no-mmap reads it in order.",
		timing.VLLM:        fasterDisk + " --download-dir moves it.",
	},
	LoadAborted: {
		anyServer:        "Raise the client's timeout, or load the model before it is needed.",
		timing.Ollama:    `Raise the client's timeout and OLLAMA_LOAD_TIMEOUT, or load the model first: ollama run MODEL "".`,
		timing.LlamaSwap: "Raise healthCheckTimeout.",
	},
	PartialOffload: {
		anyServer:             "Use a smaller quantization or a shorter context, or free some GPU memory.",
		timing.Ollama:         "Lower num_ctx or OLLAMA_NUM_PARALLEL, set OLLAMA_FLASH_ATTENTION=1 and OLLAMA_KV_CACHE_TYPE=q8_0, or use a smaller quantization.",
		timing.LlamaServer:    "Pass -ngl 999 if it fits. If not, lower --ctx-size, pass -ctk q8_0 -ctv q8_0, or use a smaller quantization.",
		timing.LlamaCppPython: "Set n_gpu_layers=-1 if it fits. If not, lower n_ctx or use a smaller quantization.",
		timing.Jan:            "In the model's settings, raise GPU Layers if it fits. If not, lower Context Size or use a smaller quantization.",
		timing.Evenpace:       "Lower EVENPACE_CONTEXT_LENGTH, set EVENPACE_KV_CACHE_TYPE=q8_0, free some GPU memory, or use a smaller quantization.",
	},
	CPUFallback: {
		anyServer:             lostGPUFix,
		timing.Ollama:         "See whether something else holds the GPU's memory, and lower num_ctx. " + lostGPUFix,
		timing.LlamaServer:    "Pass -ngl 999, and see that --list-devices shows the GPU.",
		timing.LlamaCppPython: `Set n_gpu_layers=-1, in a build for the GPU (CMAKE_ARGS="-DGGML_CUDA=on").`,
		timing.Jan:            "Turn the GPU on in Jan's hardware settings, and raise the model's GPU Layers.",
	},
	VRAMWait: {
		anyServer: "Update Ollama, and avoid the unloads: keep options the same and raise OLLAMA_KEEP_ALIVE. " +
			"The message alone does not mean that memory leaks.",
	},
	CacheMiss: {
		anyServer:             stablePrefix,
		timing.Ollama:         stablePrefix + " Raise OLLAMA_NUM_PARALLEL so that title and tag requests get a slot of their own.",
		timing.LlamaServer:    stablePrefix + " Leave cache_prompt on, and raise --parallel or --cache-ram so that side requests don't replace the chat.",
		timing.LlamaCppPython: stablePrefix + " Pass --cache true so that side requests don't replace the chat.",
		timing.Jan:            "Update Jan, whose current engine keeps the conversation. " + stablePrefix,
		timing.Endpoint:       "Turn the server's prefix cache on (vLLM: --enable-prefix-caching), and send a conversation's turns to the same replica.",
		timing.Evenpace:       stablePrefix + ` "evenpace why ID" shows where a prompt first differs.`,
	},
	PromptTruncated: {
		anyServer:             "Raise the context length, or send less.",
		timing.Ollama:         "Raise num_ctx in the Modelfile, or OLLAMA_CONTEXT_LENGTH, or send less.",
		timing.LlamaServer:    "Raise --ctx-size, which the slots share, or send less.",
		timing.LlamaCppPython: "Raise n_ctx, or send less.",
		timing.Jan:            "Raise Context Size in the model's settings, or start a new thread.",
		timing.VLLM:           "Raise --max-model-len, or send less, or ask for fewer max_tokens.",
		timing.Evenpace:       "Raise the request's num_ctx or leave it out, free memory so that the window can grow, or send less.",
	},
	ContextGrowth: {
		anyServer: "Nothing is broken, and a restart will not help. Start a new chat, or summarize the old one.",
	},
	Queueing: {
		anyServer:          "Send fewer requests at once, or add a server.",
		timing.Ollama:      "Raise OLLAMA_NUM_PARALLEL if there is memory for it, or send fewer requests at once.",
		timing.LlamaServer: "Raise --parallel, and --ctx-size with it, or send fewer requests at once.",
		timing.Jan:         "Send one request at a time, or raise the engine's number of parallel slots.",
		timing.VLLM:        "The limit is not memory: raise --max-num-seqs and --max-num-batched-tokens, or add a replica.",
		timing.Evenpace:    "Raise EVENPACE_PARALLEL if there is memory for it, or send fewer requests at once.",
	},
	Contention: {
		anyServer:          "Send fewer requests at once if each answer's speed matters more than the total.",
		timing.Ollama:      "Lower OLLAMA_NUM_PARALLEL if each answer's speed matters more than the total.",
		timing.LlamaServer: "Lower --parallel if each answer's speed matters more than the total.",
		timing.Evenpace:    "Lower EVENPACE_PARALLEL if each answer's speed matters more than the total.",
	},
	PrefillStarvesDecode: {
		anyServer:          "Send long documents to another server, or when nobody is chatting.",
		timing.Ollama:      "Lower num_batch, so that answers get a turn more often, or send long documents to another server.",
		timing.VLLM:        "Lower --max-num-batched-tokens, or set --long-prefill-token-threshold, so that answers get a turn more often.",
		timing.LlamaServer: "Lower --batch-size to 256 or 512, so that answers get a turn more often.",
	},
	KVPressure: {
		anyServer:          "Send fewer or shorter requests at once.",
		timing.Ollama:      "Lower OLLAMA_NUM_PARALLEL, or raise num_ctx.",
		timing.LlamaServer: "Raise --ctx-size or lower --parallel: the slots share one cache.",
		timing.VLLM:        "Raise --gpu-memory-utilization, pass --kv-cache-dtype fp8, or lower --max-num-seqs or --max-model-len.",
	},
	AbandonedWork: {
		anyServer:          "Update the server, stream the answers, and set max_tokens.",
		timing.LlamaServer: "Update llama-server, and stream the answers. It stops only between batches, so a lower --batch-size stops it sooner.",
		timing.Jan:         "Update Jan. Nitro runs a streamed request a second time once its connection closes; a request that is not streamed runs once.",
	},
	RunawayGeneration: {
		anyServer:             "Set max_tokens, and check the model's chat template and stop words.",
		timing.Ollama:         "Set num_predict, and check the model's template and stop words.",
		timing.LlamaServer:    "Pass --n-predict and --no-context-shift, and check the chat template.",
		timing.LlamaCppPython: "Set max_tokens, and check chat_format.",
	},
	Stalled: {
		anyServer:       "Restart the server. If it happens again, update it, and look in dmesg for errors of the GPU.",
		timing.VLLM:     "Restart vLLM. If it happens again, run it with NCCL_DEBUG=WARN and take py-spy dump of the engine. Don't trust /health: check with a real request.",
		timing.Evenpace: "The engine was replaced. If it happens again, look in dmesg for errors of the GPU, and try another build of the engine.",
	},
	EngineCrash: {
		anyServer:       "Read the lines before these for the cause, and update the server and the GPU's driver.",
		timing.Evenpace: "If it happens again, run with EVENPACE_DEBUG=1 to see the engine's last words, and try another build of it.",
	},
	ThreadOversubscription: {
		anyServer:             "Use one thread for each physical core.",
		timing.Ollama:         "Leave num_thread out, or set it to the number of physical cores.",
		timing.LlamaServer:    "Set --threads to the number of physical cores.",
		timing.LlamaCppPython: "Set n_threads to the number of physical cores.",
	},
	MemoryPressure: {
		anyServer:          "Close other programs, or use a smaller model or a shorter context.",
		timing.Ollama:      "Close other programs, lower num_ctx or OLLAMA_NUM_PARALLEL, or use a smaller model. OLLAMA_GPU_OVERHEAD leaves more room on the GPU.",
		timing.LlamaServer: "Close other programs, lower --ctx-size, --cache-ram or -ngl, or use a smaller model.",
		timing.VLLM:        "Lower --gpu-memory-utilization, --max-num-batched-tokens or --max-model-len.",
		timing.Evenpace:    "Close other programs, lower EVENPACE_CONTEXT_LENGTH, or use a smaller model.",
	},
	SlowEngineBuild: {
		anyServer:             "Use an official build, or build with -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON. In a virtual machine, pass the host's CPU through.",
		timing.Ollama:         "Install Ollama again, with its lib/ollama folder. In a virtual machine, pass the host's CPU through.",
		timing.LlamaCppPython: `Install it again with CMAKE_ARGS="-DGGML_NATIVE=ON". In a virtual machine, pass the host's CPU through.`,
	},
	IdleResident: {
		anyServer:   "If the memory is needed elsewhere, unload the model while it is idle.",
		timing.VLLM: "If the GPU is needed elsewhere, scale to zero while idle, or use --enable-sleep-mode.",
	},
	LogNoise: {
		anyServer:   "Poll less often, or filter those lines out before they are stored.",
		timing.VLLM: "Poll less often, or pass --disable-uvicorn-access-log.",
	},
}
