package watchdog

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

var shallow = timing.Record{Model: "m", Setup: "setup", PromptTokens: 30, AnswerTokens: 33, Concurrency: 1}

func homeWith(t *testing.T, stored []byte) (home, path string) {
	home = t.TempDir()
	path = newStore(home).path("setup, 2 threads")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, stored, 0o600); err != nil {
		t.Fatal(err)
	}
	return home, path
}

func TestTheNormalOutlivesTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config{Home: t.TempDir(), Act: true}
		first := newWorld(t, 1, cfg)
		first.serve(200)
		time.Sleep(saveEvery + time.Second) // and it is never closed, as if killed
		synctest.Wait()

		second := newWorld(t, 2, cfg)
		second.set(func() { second.engineSlowdown = 2.2 })
		if n := second.serveUntilRecycled(100); n > 20 {
			t.Errorf("an engine that was slow from its start was replaced after %d requests", n)
		}
	})
}

func TestAThreadCountSetByTheUserHasItsOwnNormal(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.set(func() {
			w.status.Threads = 1
			w.fewerThreadsAre = 2
		})
		w.restart(timing.FirstUse)
		w.serve(200)
		w.want(0, 0)
	})
}

func TestVersion1IsRead(t *testing.T) {
	sample, err := os.ReadFile("testdata/normal-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	home, _ := homeWith(t, sample)
	dog := Open(Config{Home: home, Pool: &world{}})
	dog.Event(timing.Event{Kind: timing.Loaded, Model: "m", Threads: 2})
	if err := dog.Close(); err != nil { // which takes in the event
		t.Fatal(err)
	}
	if got := dog.Expect(shallow).PerToken.Round(time.Millisecond); got != 20*time.Millisecond {
		t.Errorf("expects %v a token, want 20ms", got)
	}
}

func TestAnUnusableFileIsReportedAndLearnedAgain(t *testing.T) {
	for stored, want := range map[string]string{
		`{"version":1,"setup":"se`:     "damaged",
		``:                             "damaged",
		`{"version":1,"setup":"else"}`: "not the normal speed",
		`{"version":2,"normal":[1,2]}`: "newer evenpace",
	} {
		synctest.Test(t, func(t *testing.T) {
			home, path := homeWith(t, []byte(stored))
			var log bytes.Buffer
			w := newWorld(t, 1, Config{Home: home, Log: slog.New(slog.NewTextHandler(&log, nil))})
			w.serve(60)
			if err := w.dog.Close(); err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(log.String(), want) || w.dog.Expect(shallow).Answer == 0 {
				t.Errorf("%q: logged %q, expects %+v", stored, &log, w.dog.Expect(shallow))
			}
			now, _ := os.ReadFile(path)
			if kept := string(now) == stored; kept != (want == "newer evenpace") {
				t.Errorf("%q: only a newer release's file is kept, but it now holds %.40q", stored, now)
			}
		})
	}
}

func TestAHomeThatCannotBeWrittenOnlyCostsTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, file := homeWith(t, nil)
		w := newWorld(t, 1, Config{Home: file, Act: true})
		w.serve(100)
		w.set(func() { w.engineSlowdown = 2.2 })
		w.serve(40)
		w.want(1, 0, "progressive-slowdown info")
	})
}

func TestLongUnusedNormalsArePruned(t *testing.T) {
	for age, kept := range map[time.Duration]bool{keepUnusedFor / 2: true, 2 * keepUnusedFor: false} {
		home, path := homeWith(t, nil)
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-age)); err != nil {
			t.Fatal(err)
		}
		newStore(home).prune()
		if _, err := os.Stat(path); (err == nil) != kept {
			t.Errorf("after %v: %v", age, err)
		}
	}
}
