package profile_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/profile"
	"github.com/evenpace/evenpace/internal/profile/report"
)

// The scenarios must tell a server that makes requests wait from one that does not.
func TestScenariosSeeAQueue(t *testing.T) {
	for _, queues := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			config, _ := (&mock{perWord: 5 * ms, gap: 20 * ms, window: 8192, oneAtATime: queues}).serve(t)
			r := open(t, config, profile.Options{Concurrency: []int{1, 4}})
			figures := r.report(t.Context(), t, 2, profile.BehindLong, profile.Abandon, profile.Load)
			for name, least := range map[string]float64{"behind-long-short": 100, "abandon-after-prompt": 30, "abandon-after-answer": 2} {
				ratio := *figure(t, figures, name).Ratio
				if queues && ratio < least {
					t.Errorf("%s behind a queue: %v", name, ratio)
				} else if !queues {
					near(t, name, ratio, 1)
				}
			}
			near(t, "the worst gap", figure(t, figures, "behind-long-stream").Value, 0.02)
			near(t, "the gain from four at once", *figure(t, figures, "load-4").Ratio, map[bool]float64{false: 4, true: 1}[queues])
			near(t, "throughput", figure(t, figures, "load-1").Value, 40/(0.005*float64(r.finished()[len(r.finished())-1].Preflight)+0.8))
			if figures.Outcome != report.Pass {
				t.Error(figures.Reason)
			}
		})
	}
}

func TestAPromptTooQuickToGetInTheWayGivesNoFigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, _ := (&mock{first: 100 * ms, gap: ms}).serve(t)
		r := open(t, config, profile.Options{})
		figures := r.report(t.Context(), t, 1, profile.BehindLong.Only("short"), profile.Abandon.Only("prompt"))
		want := []string{"behind-long-short-alone-0", "behind-long-long-0", "abandon-alone-0", "abandon-prompt-0"}
		if !cmp.Equal(want, r.names()) || strings.Count(fmt.Sprint(figures.Notes), "larger --sizes") != 2 {
			t.Errorf("results %q, notes %q", r.names(), figures.Notes)
		}
	})
}

func TestSoak(t *testing.T) {
	for shape, slowdown := range map[pace.Shape]func(n int) float64{
		pace.Steady: func(n int) float64 { return 1 + float64(n%5)/20 },
		pace.Drift:  func(n int) float64 { return 1 + float64(n)/40 },
		pace.Step:   func(n int) float64 { return float64(1 + 2*min(n/60, 1)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			config, _ := (&mock{first: 50 * ms, gap: 10 * ms, slowdown: slowdown}).serve(t)
			soak := open(t, config, profile.Options{Count: 120, Concurrency: []int{3}}).report(t.Context(), t, 3, profile.Soak).Soak
			if soak.Shape != shape || soak.Samples != 120-2*3 || soak.Slower != (soak.Low > 1.5) || !strings.Contains(soak.Verdict, "95% interval") {
				t.Errorf("want %s, got %+v", shape, soak)
			}
		})
	}
}

func TestSoakEnds(t *testing.T) {
	failAll := func(n int, w http.ResponseWriter) bool {
		if n > 1 {
			http.Error(w, "no", http.StatusInternalServerError)
		}
		return n > 1
	}
	for want, server := range map[int]*mock{5: {first: 2 * time.Second}, 20: {fault: failAll}} {
		synctest.Test(t, func(t *testing.T) {
			config, _ := server.serve(t)
			figures := open(t, config, profile.Options{Duration: 9 * time.Second}).report(t.Context(), t, 1, profile.Soak)
			if figures.Requests != want || figures.Soak.Shape != pace.TooFew {
				t.Errorf("%d requests, want %d; %s", figures.Requests, want, figures.Soak.Verdict)
			}
		})
	}
}

func TestALongChatStaysInTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, _ := (&mock{window: 1024}).serve(t)
		r := open(t, config, profile.Options{})
		r.report(t.Context(), t, 20, profile.SideRequest)
		for _, result := range r.finished() {
			if result.MaxTokens != 16 {
				t.Fatalf("%s has %d tokens, and room for %d", result.Name, result.Preflight, result.MaxTokens)
			}
		}
	})
}

func TestModelsTellsAFirstUseFromAReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, _ := (&mock{}).serve(t)
		r := open(t, config, profile.Options{})
		r.report(t.Context(), t, 1, profile.Models([]string{"a", "m", "b", "a"}, 2))
		if diff := cmp.Diff([]string{"models-first-0", "models-recent-0", "models-first-1", "models-again-0"}, r.names()); diff != "" {
			t.Error(diff)
		}
	})
}
