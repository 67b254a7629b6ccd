package llamacpp

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

// integrated matches the GPUs that use the machine's RAM. The engine's list of
// devices has only their names.
var integrated = regexp.MustCompile(`(?i)^Apple |\b(?:U?HD|Iris\S*(?: \w+)?|Arc\S*|Radeon\S*|Intel\S*) Graphics\b|\bArc\S* (?:1\d0[TV]|B3[79]0)\b|` +
	`\bRadeon\S* (?:\d{3}M|80\d0S|Vega \d{1,2} Graphics)\b|\b(?:GB10|Orin|Thor|Tegra|Adreno|Mali|llvmpipe)\b`)

// Devices asks the engine. A build that found no GPU is not asked again.
func (l Launch) Devices(ctx context.Context) ([]engine.Device, error) {
	if len(l.Build.Devices) == 0 {
		return nil, nil
	}
	listed, err := l.Build.ListDevices(ctx)
	var devices []engine.Device
	for _, d := range listed {
		devices = append(devices, engine.Device{ID: d.ID, Name: d.Name, Total: d.Total, Free: d.Free, Integrated: integrated.MatchString(d.Name)})
	}
	return devices, err
}

// deviceArguments leave the placing of tensors to the engine, within our margins.
func (l Launch) deviceArguments() []string {
	devices := slices.Sorted(maps.Keys(l.Margins))
	var margins []string
	for _, id := range devices {
		margins = append(margins, strconv.FormatInt(l.Margins[id]>>20, 10))
	}
	// Unless it is told, the engine uses every GPU, if only to read prompts.
	args := []string{"--fit", "off", "--device", "none"}
	if len(devices) > 0 {
		args = []string{"--fit", "on", "--device", strings.Join(devices, ","), "--fit-target", strings.Join(margins, ",")}
	}
	if l.Model.Draft != nil {
		args = append(args, "--device-draft", args[3])
	}
	if l.Model.Projector != "" && (len(devices) == 0 || l.ProjectorOnCPU) {
		args = append(args, "--no-mmproj-offload")
	}
	return args
}

// buffer is one of the engine's allocations, as its log names it.
type buffer struct {
	place string // such as CUDA0, MTL0_Mapped, RPC0[host:port], CUDA_Host or CPU_REPACK
	kind  string // such as model, KV or compute
	bytes int64
}

// on reports whether the buffer is in a device's own memory.
func (b buffer) on(device string) bool {
	rest, ok := strings.CutPrefix(b.place, device)
	return ok && (rest == "" || rest == "_Mapped" || strings.HasPrefix(rest, "["))
}

// measure adds up the buffers on each device, and finds the share of the weights
// that they hold. The engine's line about offloaded layers is no guide: it is
// printed without a device too, and says nothing of experts.
func measure(buffers []buffer, devices []string, header catalog.Header) (taken map[string]int64, share float64) {
	taken = map[string]int64{}
	var weights, gpuWeights int64
	for _, b := range buffers {
		if b.kind == "model" {
			weights += b.bytes
		}
		for _, device := range devices {
			if !b.on(device) {
				continue
			}
			taken[device] += b.bytes
			if b.kind == "model" {
				gpuWeights += b.bytes
			}
		}
	}
	// A file may have tensors that the engine never loads, and the log rounds.
	const rounding = 32 << 10
	switch {
	case gpuWeights == 0:
		return taken, 0
	case weights-gpuWeights <= header.InputBytes+rounding || gpuWeights+rounding >= header.GPUWeightBytes:
		return taken, 1
	}
	return taken, float64(gpuWeights) / float64(header.GPUWeightBytes)
}
