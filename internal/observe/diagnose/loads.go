package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// The rules for loads that come too often or take too long.

func (s *subject) loadsFor(reasons ...timing.Reason) tally {
	return s.events(timing.Loaded, func(e timing.Event) bool { return slices.Contains(reasons, e.Reason) })
}

// thrashes reports whether reloads are a pattern, and not a person trying things.
func (s *subject) thrashes(t tally) bool {
	return t.count >= 2 && (s.shareOfRequests(t.count) >= 0.1 || t.seconds >= 60 && s.shareOfWait(t.seconds) >= 0.05)
}

func costText(t tally) string {
	if t.seconds == 0 {
		return ""
	}
	return ", which took " + durationText(t.seconds)
}

func reloads(s *subject) {
	if t := s.loadsFor(timing.Reconfigured); t.count >= 2 || t.seconds >= 30 {
		f := t.finding(ReloadThrash, warningIf(s.thrashes(t)), "The model was loaded again %s because requests ask for different options: %s%s.",
			timesText(t.count), s.changedOptions(), costText(t))
		if first := slices.IndexFunc(s.Events, func(e timing.Event) bool { return e.Reason == timing.Reconfigured }); first > 0 {
			f.Evidence = append(f.Evidence, s.loadBefore(first))
		}
		s.report(f)
	}
	if t := s.loadsFor(timing.Requested); t.count >= 3 {
		f := t.finding(ReloadThrash, warningIf(s.thrashes(t)), "The model was loaded again %s just after it had been used%s. "+
			"A client may be unloading it after each request.", timesText(t.count), costText(t))
		f.Confidence = suspectedIf(s.Server != timing.Evenpace)
		f.Fix = "Find the client that unloads it, as keep_alive 0 does, and stop it doing so."
		if s.Server == timing.Ollama {
			f.Fix += " Failing that, compare the requests' num_gpu and use_mmap, which force a load and are not always logged."
		}
		s.report(f)
	}
	if t := s.loadsFor(timing.Evicted); t.count >= 2 {
		s.report(t.finding(ModelThrash, warningIf(s.thrashes(t)), "Models push one another out of memory: one had to be loaded again %s%s.",
			timesText(t.count), costText(t)))
	}
	if t := s.loadsFor(timing.Idle); t.count > 0 {
		matters := t.count >= 3 && s.shareOfRequests(t.count) >= 0.02 || t.seconds >= 60
		if s.Server == timing.Evenpace { // standby is by design, and brings the conversations back
			matters = t.count >= 3 && t.seconds >= 60 && s.shareOfWait(t.seconds) >= 0.1
		}
		s.report(t.finding(IdleReload, warningIf(matters), "A model was unloaded while idle and had to be loaded again %s%s.",
			timesText(t.count), costText(t)))
	}
}

// changedOptions lists the first few different changes that forced a load.
func (s *subject) changedOptions() string {
	var changes []string
	for _, e := range s.Events {
		if e.Reason == timing.Reconfigured && len(changes) < 3 && !slices.Contains(changes, e.Detail) {
			changes = append(changes, e.Detail)
		}
	}
	return strings.Join(changes, "; ")
}

// loadBefore cites the load of the same model that an event followed.
func (s *subject) loadBefore(index int) Evidence {
	for _, e := range slices.Backward(s.Events[:index]) {
		if e.Kind == timing.Loaded && e.Model == s.Events[index].Model {
			return citeEvent(e)
		}
	}
	return Evidence{}
}

const (
	longLoad = time.Minute
	// Any solid-state disk is faster than this, in bytes a second.
	slowDisk = 200 << 20
)

func slowLoads(s *subject) {
	var t tally
	var slowest timing.Event
	var usual time.Duration
	abnormal := false
	for _, loads := range s.loadsByModel() {
		fastest := time.Duration(0)
		for _, load := range loads {
			bytes := float64(load.Logged.Bytes)
			took := load.Duration
			crawled := took >= longLoad/2 && bytes > 0 && bytes/took.Seconds() < slowDisk
			if crawled || took >= longLoad {
				abnormal = abnormal || crawled || bytes == 0 || fastest > 0 && took > 10*fastest
				t.add(load.Logged.Weight, load.Model, took, func() Evidence { return cmp.Or(cite(load.Logged.Ready), citeEvent(load)) })
				if took > slowest.Duration {
					slowest = load
					usual = fastest
				}
			}
			if took > 0 && (fastest == 0 || took < fastest) {
				fastest = took
			}
		}
	}
	if t.count == 0 {
		return
	}
	f := t.finding(SlowLoad, warningIf(abnormal), "Loading a model took %s", durationText(slowest.Duration.Seconds()))
	if bytes := slowest.Logged.Bytes; bytes > 0 {
		f.Summary += fmt.Sprintf(" for %s, which is %s a second", sizeText(bytes), sizeText(int64(float64(bytes)/slowest.Duration.Seconds())))
	}
	f.Summary += "."
	if usual > 0 && usual < slowest.Duration/2 {
		f.Summary += " It had loaded in " + durationText(usual.Seconds()) + " before."
	}
	if t.count > 1 {
		f.Summary += fmt.Sprintf(" In all, %s were slow.", plural(t.count, "load"))
	}
	s.report(f)
}

func vramWaits(s *subject) {
	t := s.events(timing.WaitedVRAM, nil)
	if t.count == 0 {
		return
	}
	// Without the reloads there would be no waits.
	symptom := s.found(ReloadThrash, ModelThrash)
	s.report(t.finding(VRAMWait, warningIf(t.count >= 2 && !symptom),
		"Before a load, the server waited in vain for the GPU to report the last model's memory as free, %s%s.", timesText(t.count), costText(t)))
}
