package diagnose

import (
	"fmt"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The rules for prompts that are cut, or read more than once.

func truncation(s *subject) {
	cut := s.events(timing.PromptCut, nil)
	for _, r := range s.tasks {
		if r.CutTokens > 0 {
			cut.addRecord(r, 0)
		}
	}
	refused, shifted := s.events(timing.TooLong, nil), s.events(timing.ContextShift, nil)
	switch {
	case cut.count > 0:
		s.report(cut.finding(PromptTruncated, Warning, "A prompt was cut to fit the context %s%s. "+
			"The model never saw the part that was dropped, and what followed it had to be read again.", timesText(cut.count), lengthText(cut.last)))
	case refused.count > 0:
		s.report(refused.finding(PromptTruncated, warningIf(refused.count >= 3), "A prompt was refused as longer than the context %s%s.",
			timesText(refused.count), lengthText(refused.last)))
	case shifted.count > 0 && !s.found(RunawayGeneration):
		s.report(shifted.finding(PromptTruncated, Warning,
			"The context filled up in the middle of an answer %s, and its older half was dropped.", timesText(shifted.count)))
	}
}

func lengthText(e timing.Event) string {
	if e.Logged.Tokens == 0 {
		return ""
	}
	return fmt.Sprintf(": the last had %s tokens, against a limit of %s", grouped(e.Logged.Tokens), grouped(e.Logged.Limit))
}

// Reading fewer tokens than this again is not reported.
const fewestRereadTokens = 128

var missTexts = map[timing.Miss]string{
	timing.MissDiverged:  "Something changes early in the prompt, or other requests replace what the server remembers.",
	timing.MissTruncated: "Old turns were dropped to fit the window, which moved everything after them.",
	timing.MissNoRewind:  "The prompt differs part way, and this kind of model cannot go back to that point.",
	timing.MissUnused:    "The server had seen the start of the prompt: either caching is off, or this kind of model cannot go back to that point.",
	timing.MissUnusable:  "A saved conversation could not be used.",
	timing.MissNotKept:   "The conversation lost its place and had not been saved.",
	timing.MissImages:    "Prompts with images are not cached.",
}

func cacheMisses(s *subject) {
	var sure, all tally
	tokens := 0
	cold := 0
	byChance := 0
	reasons := map[timing.Miss]int{}
	var commonest timing.Miss
	for _, records := range [][]timing.Record{s.tasks, s.Access} {
		for _, r := range records {
			read := r.PromptTokens - r.CachedTokens
			weight := r.Logged.Weight.Count()
			if read > r.CachedTokens && read >= fewestRereadTokens && r.Outcome != timing.Cancelled {
				cold += weight
				if r.Logged.ChanceMatch {
					byChance += weight
				}
			}
			if r.RereadTokens < fewestRereadTokens || r.Outcome == timing.Cancelled {
				continue
			}
			lost := time.Duration(float64(r.Prompt) * min(1, float64(r.RereadTokens)/float64(max(1, read))))
			all.addRecord(r, lost)
			if !r.Logged.RereadGuessed {
				sure.addRecord(r, lost)
			}
			tokens += r.RereadTokens * weight
			reasons[r.Miss]++
			if reasons[r.Miss] > reasons[commonest] {
				commonest = r.Miss
			}
		}
	}
	// Where a log does not state a reread, it is guessed from the prompts' lengths.
	// Those can match by chance, so it takes many such guesses to make a finding.
	guessed := all.count - sure.count
	if sure.count == 0 && (guessed < 3+5*byChance || guessed*4 < cold) {
		return
	}
	// Some logs count the tokens and don't time them.
	matters := all.count >= 2 && (s.shareOfWait(all.seconds) >= 0.08 || all.seconds == 0 && s.shareOfRequests(all.count) >= 0.25)
	if !matters && all.seconds < 5 {
		return
	}
	f := all.finding(CacheMiss, warningIf(matters), "%s read the conversation again instead of only its new part: %s in all. %s",
		plural(all.count, "request"), plural(tokens, "token"), missTexts[commonest])
	f.Confidence = suspectedIf(sure.count < guessed)
	if s.Server == timing.Jan && f.Confidence == Suspected {
		f.Summary = fmt.Sprintf("%s read the conversation again from its first token: %s in all.", plural(all.count, "request"), plural(tokens, "token"))
	}
	if (commonest == timing.MissNoRewind || commonest == timing.MissUnused) && (s.Server == timing.LlamaServer || s.Server == timing.LlamaSwap) {
		f.Fix = "Leave cache_prompt on, and keep the client from changing earlier turns. " +
			"Pass --swa-full for a sliding-window model, or raise --ctx-checkpoints."
	}
	s.report(f)
}

// slowSaves reports requests that spend much of their time waiting for
// conversations to be saved and restored.
func slowSaves(s *subject) {
	var t tally
	for _, r := range s.tasks {
		if r.Restore >= time.Second {
			t.addRecord(r, r.Restore)
		}
	}
	if t.count < 3 || s.shareOfWait(t.seconds) < 0.15 {
		return
	}
	f := t.finding(CacheMiss, Warning, "Conversations keep losing their slot: %s waited %s in all for one to be saved and another restored.",
		plural(t.count, "request"), durationText(t.seconds))
	f.Fix = fixFor(Queueing, s.Server)
	s.report(f)
}
