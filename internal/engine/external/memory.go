package external

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/host"
)

// vLLM takes at least this share of each of its GPUs unless told otherwise,
// whatever the model's size.
const vLLMShare = 0.92

// Memory is what a model's command will take, as far as can be told before it
// starts: from config.yaml, or else from the command line. Zero is unknown.
func Memory(m config.ExternalModel) (ram, vram int64) {
	if len(m.Command) == 0 || m.Memory > 0 || m.VRAM > 0 {
		return m.Memory, m.VRAM
	}
	gpus, _ := host.GPUs(context.Background()) // without them, only files count
	return estimate(m.Command, gpus)
}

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

// Measure is what a running command takes, with all that it has started.
func Measure(pid int) (ram, vram int64) {
	usage, err := host.TreeUsage(pid)
	if err != nil {
		return 0, 0
	}
	return usage.RSS, host.GPUMemory(context.Background(), append(host.Descendants(pid), pid))
}
