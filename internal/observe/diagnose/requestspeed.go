package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// requestRun is how many earlier requests are looked at, to tell a slow engine
	// from one slow request.
	requestRun = 8
	// requestConcurrent is the concurrency from which an answer counts as sharing the engine.
	requestConcurrent = 1.5
)

func requestSlow(seconds, normal float64) bool {
	return normal > 0 && seconds >= pace.DriftRatio*normal
}

// AnswerSpeed is a record's speed and what was normal for it, in tokens a
// second, leaving out time shared with another prompt. Unknown is zero.
func AnswerSpeed(r timing.Record) (speed, normal float64) {
	sample, ok := pace.DecodeSample(r)
	if !ok {
		return 0, 0
	}
	if r.NormalAnswer > 0 {
		normal = float64(r.AnswerTokens-1) / r.NormalAnswer.Seconds()
	}
	return 1 / sample.Seconds, normal
}

// placement reports layers on the CPU even when the request ran at normal speed,
// because the normal is learned separately for each placement.
func (c requestCase) placement() []Finding {
	e, found := c.lastEvent(timing.Loaded)
	code := PartialOffload
	summary := fmt.Sprintf("Only %d of the model's %d layers were on the GPU; the rest ran on the CPU.", e.GPULayers, e.Layers)
	switch {
	case !found || c.Prompt+c.Answer == 0:
		return nil
	case e.GPUExpected && onCPU(e):
		code = CPUFallback
		summary = "The model ran on the CPU, although this machine has a GPU."
	case expertsOnCPU(e):
		summary = fmt.Sprintf("Only %.0f%% of the model's weights were on the GPU; the rest are experts, which ran on the CPU.", 100*e.GPUShare)
	case !partlyOnCPU(e):
		return nil
	}
	f := c.cause(code, 0, summary, "loaded at "+e.At.Format(time.DateTime))
	f.Severity = Warning
	return []Finding{f}
}

// decodeStalls is the time that the answer lost while the engine did other work.
func (c requestCase) decodeStalls() []Finding {
	speed, _ := AnswerSpeed(c.Record)
	lost := c.Shared
	switch {
	case speed > 0:
		lost -= time.Duration(float64(c.SharedTokens) / speed * float64(time.Second))
	case c.NormalAnswer > 0:
		lost = min(lost, c.Answer-c.NormalAnswer)
	default:
		return nil // nothing to compare with
	}
	if !c.matters(lost) {
		return nil
	}
	return []Finding{c.cause(PrefillStarvesDecode, lost,
		fmt.Sprintf("The answer lost %s while the engine read other prompts or saved a conversation.", durationText(lost.Seconds())),
		fmt.Sprintf("%s in the %s that was shared", plural(c.SharedTokens, "token"), durationText(c.Shared.Seconds())))}
}

// contention compares the answer with those of like depth that ran alone.
func (c requestCase) contention() []Finding {
	own, ok := pace.DecodeSample(c.Record)
	if !ok || c.Concurrency < requestConcurrent {
		return nil
	}
	var alone []pace.Sample
	for _, r := range c.history.Records {
		s, ok := pace.DecodeSample(r)
		if ok && r.Model == c.Model && r.Setup == c.Setup && s.Batch < 1.1 && s.Depth < 2*own.Depth && own.Depth < 2*s.Depth {
			alone = append(alone, s)
		}
	}
	summary := fmt.Sprintf("The engine was generating %.1f answers at once, on average", c.Concurrency)
	var lost time.Duration
	if len(alone) > 0 {
		// Time beyond the normal for this concurrency has another cause, which the
		// slowness method reports.
		together := own.Seconds
		single := median(alone, func(s pace.Sample) float64 { return s.Seconds })
		if _, normal := AnswerSpeed(c.Record); normal > 0 {
			together = min(together, 1/normal)
		}
		lost = time.Duration((together - single) * float64(c.AnswerTokens-1) * float64(time.Second))
		if !c.matters(lost) {
			return nil
		}
		summary += fmt.Sprintf(", so this one ran at %s tokens a second; alone they run at %s", speedText(own.Seconds), speedText(single))
	}
	return []Finding{c.cause(Contention, lost, summary+".", fmt.Sprintf("compared with %d lone answers of like depth", len(alone)))}
}

// slowness is speed below normal that nothing in the record accounts for.
func (c requestCase) slowness() []Finding {
	var lost time.Duration
	var summary string
	if requestSlow(c.Prompt.Seconds(), c.NormalPrompt.Seconds()) && c.Recovery == 0 && c.Miss != timing.MissImages && !c.PromptShared {
		lost = c.Prompt - c.NormalPrompt
		summary = fmt.Sprintf("The prompt took %s to read, where %s is normal", durationText(c.Prompt.Seconds()), durationText(c.NormalPrompt.Seconds()))
	}
	if speed, normal := AnswerSpeed(c.Record); normal > 0 && requestSlow(1/speed, 1/normal) {
		lost += time.Duration(float64(c.Answer-c.Shared) * (1 - speed/normal))
		summary = fmt.Sprintf("The answer ran at %s tokens a second, where %s is normal for its depth and concurrency", speedText(1/speed), speedText(1/normal))
	}
	if !c.matters(lost) {
		return nil
	}
	slow, timed := c.slowBefore()
	f := c.cause(ErraticSpeed, lost, summary+".", fmt.Sprintf("%d of the %d timed answers before it were slow", slow, timed))
	f.Confidence = Suspected
	if timed == requestRun && slow > requestRun/2 {
		f.Code = ProgressiveSlowdown
		f.Summary = summary + ", and the answers before it were slow too."
		f.Fix = fixFor(f.Code, timing.Evenpace)
	}
	return []Finding{f}
}

// slowBefore looks at the last requestRun answers that could be compared with a normal.
func (c requestCase) slowBefore() (slow, timed int) {
	for _, r := range slices.Backward(c.history.Records) {
		if r.Model != c.Model || r.Probe || !r.Start.Before(c.Start) {
			continue
		}
		if speed, normal := AnswerSpeed(r); normal > 0 {
			if requestSlow(1/speed, 1/normal) {
				slow++
			}
			timed++
			if timed == requestRun {
				break
			}
		}
	}
	return slow, timed
}
