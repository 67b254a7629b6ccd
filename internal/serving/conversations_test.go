package serving_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func TestAConversationSurvivesAndStaysRight(t *testing.T) {
	testengine.Essential(t)
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r := newRig(t, kind, func(s *config.Settings) { s.MaxLoadedModels, s.Parallel = 1, 2 })
		r.Add(t, "other", testmodel.New(t, testmodel.Spec{Kind: kind, Seed: 7}))
		cold := newOracle(t, kind)
		turns := []string{words(1, 1200)}
		answer := cold.check(r, "sliced", chat(8, turns...))
		for i, c := range []struct {
			after string
			do    func()
		}{
			{"nothing", func() {}},
			{"standby", func() { r.unload("m") }},
			{"a swap to a model of the same shape", func() { r.ask(on("other", chat(8, turns...))) }},
			{"a restart", func() { r.Server = r.Restart(t) }},
			{"losing its slot", func() {
				for seed := range 3 {
					r.ask(chat(2, words(100+seed, 1500)))
				}
			}},
		} {
			c.do()
			turns = append(turns, answer.text, words(10+i, 20))
			answer = cold.check(r, "after "+c.after, chat(8, turns...))
			mostlyCached(t, "after "+c.after, answer)
		}

		r.unload("m")
		mostlyCached(t, "the same turn again", cold.check(r, "the same turn again", chat(1, turns...)))
		cold.check(r, "and once more", chat(1, turns...))
		turns[0] = words(1, 900) + " " + words(2, 300)
		if edited := cold.check(r, "an early edit", chat(8, turns...)); kind != testmodel.Llama && edited.record.Miss == "" {
			t.Errorf("reading again is not on record: %+v", edited.record)
		}
		if starts := r.status("m").Starts; starts != 2 {
			t.Errorf("%d starts since the restart: the engine must have crashed", starts)
		}
	})
}

func TestTheComparisonWouldNoticeAWrongPast(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r := newRig(t, kind)
		var replies []reply
		for seed := range 2 {
			req := chat(1, words(seed, 200)+" "+words(9, 400))
			req.Logprobs, req.TopLogprobs = true, 10
			replies = append(replies, r.ask(req))
		}
		if d := distance(replies[0], replies[1]); d < 2*tolerance {
			t.Errorf("another beginning moves them by only %.3f", d)
		}
	})
}

func TestManyChatsInTurnShareFewSlots(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r, cold := newRig(t, kind), newOracle(t, kind)
		answers := make([]string, 10)
		for i := range answers {
			answers[i] = r.ask(chat(4, words(i, 600))).text
		}
		for i, answer := range answers {
			second := chat(4, words(i, 600), answer, words(50+i, 10))
			if i%3 == 0 {
				mostlyCached(t, fmt.Sprint("chat ", i), cold.check(r, fmt.Sprint("chat ", i), second))
			} else {
				mostlyCached(t, fmt.Sprint("chat ", i), r.ask(second))
			}
		}
	})
}

func TestNewConversationsShareASystemPrompt(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r, cold, system := newRig(t, kind), newOracle(t, kind), words(1, 1500)
		r.ask(withSystem(system, chat(4, words(2, 40))))
		mostlyCached(t, "second", cold.check(r, "second", withSystem(system, chat(4, words(3, 40)))))
		r.Server = r.Restart(t)
		mostlyCached(t, "third", cold.check(r, "third", withSystem(system, chat(4, words(4, 40)))))
	})
}

func TestTenantsShareNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r := newRig(t, kind, func(s *config.Settings) { s.Parallel = 1 })
		for i, tenant := range []string{"a", "b", "a", "c"} {
			req := chat(2, words(1, 600))
			req.Tenant = tenant
			if got := r.ask(req); (got.CachedTokens > 0) != (i == 2) {
				t.Errorf("request %d, of %s, had %d tokens cached", i, tenant, got.CachedTokens)
			}
		}
	})
}

func TestABadFileCostsOnlyARereading(t *testing.T) {
	t.Parallel()
	r, cold := newRig(t, testmodel.Llama), newOracle(t, testmodel.Llama)
	dir := promptcache.Dir(r.Settings.Home)
	seed := 0
	for name, damage := range map[string]func(path string, data []byte) error{
		"overwritten": func(path string, data []byte) error {
			clear(data[len(data)/2:])
			return os.WriteFile(path, data, 0o600)
		},
		"deleted":     func(path string, _ []byte) error { return os.Remove(path) },
		"folder gone": func(string, []byte) error { return os.RemoveAll(dir) },
	} {
		seed++
		r.ask(chat(2, words(seed, 600)))
		r.unload("m")
		files, _ := filepath.Glob(filepath.Join(dir, "*.kv"))
		if len(files) == 0 {
			t.Fatal("nothing was saved")
		}
		for _, path := range files {
			if data, err := os.ReadFile(path); err == nil {
				_ = damage(path, data)
			}
		}
		got := cold.check(r, name, chat(2, words(seed, 600)))
		if got.CachedTokens > 10 || got.record.RereadTokens < 500 || name == "overwritten" && got.record.Miss != timing.MissUnusable {
			t.Errorf("%s: %+v", name, got.record)
		}
	}
}

func TestALongAnswerToAShortPromptIsKept(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.Add(t, "m", testmodel.New(t, testmodel.Spec{Template: plainTemplate}))
	first := r.ask(chat(600, "hi"))
	r.unload("m")
	mostlyCached(t, "after standby", r.ask(chat(1, "hi", first.text, "more")))
}

func TestSavingCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	r := newOracle(t, testmodel.Llama)
	r.ask(chat(2, words(1, 600)))
	r.unload("m")
	files, _ := os.ReadDir(promptcache.Dir(r.Settings.Home))
	if again := r.ask(chat(2, words(1, 600))); len(files) > 0 || again.record.Miss != timing.MissNotKept {
		t.Errorf("%d files; %+v", len(files), again.record)
	}
}

func TestTheRecordSaysWhereAPromptDiverged(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	first := r.ask(withSystem(words(1, 10)+" "+words(2, 100), chat(4, words(3, 800))))
	if unrelated := r.ask(chat(4, words(8, 800))).record; unrelated.Miss != "" {
		t.Errorf("a new conversation: %+v", unrelated)
	}
	got := r.ask(withSystem(words(1, 10)+" "+words(9, 100), chat(4, words(3, 800), first.text, words(4, 10)))).record
	if got.Miss != timing.MissDiverged || got.DivergedIn != "system" || got.DivergedAt < 10 || got.DivergedAt > 25 || got.RereadTokens < 850 {
		t.Errorf("%+v", got)
	}
}
