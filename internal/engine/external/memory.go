package external

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/host"
)

// vLLM takes at least this share of each of its GPUs unless told otherwise,
// whatever the model's size.
const vLLMShare = 0.92

// estimate is what a command will take, as far as its arguments tell. Zero is unknown.
func estimate(command []string, gpus []host.GPU) (ram, vram int64) {
	isVLLM := slices.ContainsFunc(command, func(arg string) bool {
		return filepath.Base(arg) == "vllm" || strings.HasPrefix(arg, "vllm.entrypoints")
	})
	if isVLLM && len(gpus) > 0 {
		share := flagValue(command, vLLMShare, "--gpu-memory-utilization")
		cards := flagValue(command, 1, "--tensor-parallel-size", "-tp") * flagValue(command, 1, "--pipeline-parallel-size", "-pp")
		for _, gpu := range gpus[:int(min(cards, float64(len(gpus))))] {
			vram += int64(min(share, 1) * float64(gpu.Total))
		}
		return 0, vram
	}
	var files int64
	for _, arg := range command {
		if info, err := os.Stat(arg); err == nil && strings.EqualFold(filepath.Ext(arg), ".gguf") {
			files += info.Size()
		}
	}
	if len(gpus) > 0 {
		return 0, files
	}
	return files, 0
}

// flagValue reads a positive number given as "--flag 2" or "--flag=2".
func flagValue(command []string, fallback float64, names ...string) float64 {
	for i, arg := range command {
		name, text, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(command) {
			text = command[i+1]
		}
		value, err := strconv.ParseFloat(text, 64)
		if err == nil && value > 0 && slices.Contains(names, strings.ReplaceAll(name, "_", "-")) {
			return value
		}
	}
	return fallback
}

// measure returns what a running command takes, with all that it has started.
func measure(ctx context.Context, pid int) engine.Memory {
	usage, err := host.TreeUsage(pid)
	if err != nil {
		return engine.Memory{}
	}
	return engine.Memory{RAM: usage.RSS, VRAM: host.GPUMemory(ctx, append(host.Descendants(pid), pid))}
}
