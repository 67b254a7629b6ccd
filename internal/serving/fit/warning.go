package fit

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
)

// Place says where the weights are at the starting window.
func (v Verdict) Place() string {
	// Rounded down, since 100% would mean that the CPU has no part.
	percent := math.Floor(100 * v.GPUShare)
	switch {
	case v.GPUShare == 0:
		return "on the CPU"
	case v.GPUShare >= 1:
		return "wholly on the GPU"
	case v.ExpertsOnCPU:
		return fmt.Sprintf("%.0f%% on the GPU, with experts on the CPU", percent)
	}
	return fmt.Sprintf("%.0f%% on the GPU, with layers on the CPU", percent)
}

// Warning is what to know before downloading the model, or empty if it would run well.
func (r Report) Warning() string {
	var warning string
	switch {
	case !r.Fits:
		warning = "this model will not load here: " + r.Reason
	case r.HasGPU && r.GPUShare < 1:
		warning = "this model does not fit in the GPU's memory, which slows it: it would run " + r.Place()
	case r.shortOfMemory:
		warning = fmt.Sprintf("the memory holds only %s tokens of context beside this model", humanize.Comma(int64(r.MaxWindow)))
	default:
		return ""
	}
	at := slices.IndexFunc(r.Quantizations, func(v Verdict) bool { return v.Model == r.Best })
	if at >= 0 && r.Best != r.Model {
		best := r.Quantizations[at]
		warning += fmt.Sprintf(". %s (%s) would run %s", best.Model, humanize.Bytes(uint64(best.Size)), best.Place())
	}
	if len(r.Quantizations) > 1 {
		warning += fmt.Sprintf(". See `evenpace fit --remote %s`", r.Model)
	}
	return warning
}
