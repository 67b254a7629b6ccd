package fit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/models/catalog"
)

const (
	agentWindow     = 32768
	chatWindow      = 8192
	embeddingWindow = 2048

	// Answers get worse quickly below goodBits, and hardly better above mostBits.
	leastBits = 3
	goodBits  = 4
	mostBits  = 8
)

// usefulWindow is what a quantization should leave room for.
func usefulWindow(model catalog.Model, settings config.Settings) int {
	if !model.Can(catalog.Completion) {
		return embeddingWindow
	}
	return cmp.Or(model.Settings.ContextLength, settings.ContextLength, agentWindow)
}

// best chooses among quantizations, given the smallest first. It returns nothing where none fits.
func best(quantizations []Verdict, useful int) (model, reason string) {
	fitting := slices.DeleteFunc(slices.Clone(quantizations), func(v Verdict) bool { return !v.Fits })
	if len(fitting) == 0 {
		return "", ""
	}
	ofAll := ""
	tooWide := func(v Verdict) bool { return v.bits > mostBits }
	if !tooWide(fitting[0]) && slices.ContainsFunc(fitting, tooWide) {
		fitting = slices.DeleteFunc(fitting, tooWide)
		ofAll = fmt.Sprintf(" of up to %d bits", mostBits)
	}
	// The model or a setting may allow less.
	useful = min(useful, slices.MaxFunc(fitting, func(a, b Verdict) int { return a.MaxWindow - b.MaxWindow }).MaxWindow)
	small := min(useful, chatWindow)
	tokens := func(window int) string { return humanize.Comma(int64(window)) + " tokens" }

	const largest, smallest = true, false
	for _, rule := range []struct {
		largest bool
		bits    int
		holds   func(Verdict) bool
		reason  string
	}{
		{largest, goodBits, func(v Verdict) bool { return v.GPUWindow >= useful },
			"the largest" + ofAll + " that is wholly on the GPU with " + tokens(useful)},
		{smallest, goodBits, func(v Verdict) bool { return v.GPUWindow >= small || v.ExpertsOnCPU },
			"of those with 4 bits or more, it leaves the GPU the most room"},
		{largest, leastBits, func(v Verdict) bool { return v.GPUWindow >= small },
			"the largest that is wholly on the GPU with " + tokens(small)},
		{smallest, goodBits, func(v Verdict) bool { return v.GPUShare > 0 && v.MaxWindow >= small },
			"of those with 4 bits or more, it leaves the least to the CPU"},
		{largest, goodBits, func(v Verdict) bool { return v.MaxWindow >= useful },
			"the largest" + ofAll + " that fits with " + tokens(useful)},
		{largest, 0, func(v Verdict) bool { return v.MaxWindow >= small },
			"the largest" + ofAll + " that fits with " + tokens(small)},
	} {
		met := slices.DeleteFunc(slices.Clone(fitting), func(v Verdict) bool { return v.bits < rule.bits || !rule.holds(v) })
		if rule.largest {
			slices.Reverse(met)
		}
		if len(met) > 0 {
			return met[0].Model, rule.reason
		}
	}
	return "", "" // The last rule holds for the one with the largest window.
}
