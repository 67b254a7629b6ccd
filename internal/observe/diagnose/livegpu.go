package diagnose

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/evenpace/evenpace/internal/host"
)

// A card at full load reaches its power cap by design. The cap is a fault only
// where it holds the clock below this share of the maximum.
const cappedClockShare = 0.6

// GPUs gives the findings about cards: throttling, and a vGPU's licence. A
// name alone is enough to ask about the licence.
func GPUs(gpus []host.GPU) []Finding {
	var findings []Finding
	for _, gpu := range gpus {
		findings = append(findings, gpuThrottling(gpu)...)
		findings = append(findings, gpuLicence(gpu)...)
	}
	return findings
}

func gpuThrottling(gpu host.GPU) []Finding {
	var reasons []string
	var evidence []Evidence
	hot := false
	for _, throttle := range gpu.Throttles {
		clockLow := float64(gpu.Clock) < cappedClockShare*float64(gpu.MaxClock)
		if throttle.Text == "SW Power Cap" && (gpu.Clock == 0 || !clockLow) {
			continue
		}
		hot = hot || strings.Contains(throttle.Text, "Thermal")
		reasons = append(reasons, throttle.Text)
		evidence = append(evidence, Evidence{Line: throttle.Line, Text: throttle.Text + " : Active"})
	}
	if len(reasons) == 0 {
		return nil
	}
	f := Finding{
		Code: GPUThrottled, Severity: Warning, Confidence: Confirmed, Evidence: evidence,
		Summary: fmt.Sprintf("%s is slowing itself down (%s)", cmp.Or(gpu.Name, "The GPU"), strings.Join(reasons, ", ")),
		Fix:     "Check its power limit (nvidia-smi -q -d POWER), its cables and the power supply. A restart does not help.",
	}
	if gpu.Clock > 0 && gpu.MaxClock > 0 {
		f.Summary += fmt.Sprintf(": it runs at %d of %d MHz", gpu.Clock, gpu.MaxClock)
	}
	if hot {
		f.Fix = "Improve its cooling: fans, dust, air flow. A restart helps only for as long as the card stays cool."
		if gpu.Temperature > 0 {
			f.Summary += fmt.Sprintf(", at %d °C", gpu.Temperature)
		}
	}
	f.Summary += "."
	return []Finding{f}
}

func gpuLicence(gpu host.GPU) []Finding {
	name := cmp.Or(gpu.Name, "The GPU")
	switch {
	case gpu.Unlicensed():
		return []Finding{{
			Code: VGPULicence, Severity: Critical, Confidence: Confirmed,
			Summary: name + " is a vGPU without a licence. NVIDIA's driver runs it at full speed for 20 minutes " +
				"after the machine starts, and then slows it down.",
			Evidence: []Evidence{{Line: gpu.Licence.Line, Text: "License Status : " + gpu.Licence.Text}},
			Fix: "Install the licence server's client token (on Linux, in /etc/nvidia/ClientConfigToken) and restart " +
				"nvidia-gridd. Restarting the model server does not help.",
		}}
	case gpu.Virtual() && gpu.Licence.Text == "":
		return []Finding{{
			Code: VGPULicence, Severity: Info, Confidence: Suspected,
			Summary:  name + " is a vGPU, which slows down after 20 minutes unless it has a licence. Its licence state is not shown here.",
			Evidence: []Evidence{{Line: gpu.Line, Text: name}},
			Fix:      "Run nvidia-smi -q > nvidia-smi.txt and give that file to evenpace doctor, or read its License Status.",
		}}
	}
	return nil
}

// LostGPU reports a machine whose NVIDIA tools cannot reach a card, from the
// error of host.GPUs.
func LostGPU(err error) []Finding {
	if err == nil {
		return nil
	}
	return []Finding{{
		Code: CPUFallback, Severity: Warning, Confidence: Suspected,
		Summary:  "NVIDIA's tools are installed but cannot reach a GPU, so the next model to load will run on the CPU.",
		Evidence: []Evidence{{Text: err.Error()}},
		Fix: "In a container, restart the container. After a driver update, reboot. " +
			"After a suspend, reload the nvidia_uvm kernel module.",
	}}
}
