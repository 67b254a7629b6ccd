package pace_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/evenpace/evenpace/internal/doctor/logread"
	"github.com/evenpace/evenpace/internal/observe/pace"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit"
)

func realRecords(t *testing.T, name string) []timing.Record {
	t.Helper()
	file, err := os.Open(testkit.SharedPath(filepath.Join("logs", name)))
	if err != nil {
		t.Skip("the real logs are not here")
	}
	defer file.Close()
	log, err := logread.Read(file)
	if err != nil || len(log.Histories) != 1 {
		t.Fatalf("%s: %d histories, %v", name, len(log.Histories), err)
	}
	records := log.Histories[0].Records
	if len(records) == 0 {
		records = log.Histories[0].Access // latencies only
	}
	if len(records) == 0 {
		t.Fatalf("%s has no requests", name)
	}
	return records
}

// replay feeds a log to a learner for each model, as the watchdog would have
// seen it. firedAt is the number of the request at which one first saw drift.
func replay(records []timing.Record) (firedAt, judged int, worst pace.Level) {
	learners := map[string]*pace.Learner{}
	for _, s := range pace.Samples(records) {
		model := records[s.Index].Model
		if learners[model] == nil {
			learners[model] = &pace.Learner{}
		}
		learners[model].Add(s)
		level := learners[model].Level()
		if level.Settled {
			judged++
		}
		if level.Drifted {
			return s.Index + 1, judged, level
		} else if level.Settled && level.Ratio > worst.Ratio {
			worst = level
		}
	}
	return 0, judged, worst
}

func TestReplayOfARealSlowdown(t *testing.T) {
	records := realRecords(t, "ollama-ipex-slowdown.log")
	firedAt, _, level := replay(records)
	trend := pace.Analyze(records)
	t.Logf("fired at request %d of %d, at %.2fx; the whole log: %s, %.1fx (%.1f to %.1f)",
		firedAt, len(records), level.Ratio, trend.Shape, trend.Ratio, trend.Low, trend.High)
	if firedAt == 0 || level.Ratio >= 2 || trend.Shape != pace.Drift {
		t.Error("want a drift, seen before requests took twice as long")
	}
}

func TestReplayOfLogsWithoutASlowdown(t *testing.T) {
	for _, name := range []string{
		"llama-server-current.log", "llama-server-long-chat.log", "llama-server-four-slots.log", "llama-cpp-python-chat.log",
		"jan-nitro.log", "ollama-0.31-arm.log", "profile-suite.jsonl",
	} {
		records := realRecords(t, name)
		firedAt, judged, worst := replay(records)
		trend := pace.Analyze(records)
		t.Logf("%s: %d requests, judged %d times, at worst %.2fx; the whole log: %s", name, len(records), judged, worst.Ratio, trend.Shape)
		if firedAt > 0 || trend.Slower() {
			t.Errorf("%s: fired at request %d; %+v", name, firedAt, trend)
		}
	}
}
