//go:build unix

package serving_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

var (
	walkSeed  = flag.Uint64("walk.seed", 1, "the seed of the random walk")
	walkSteps = flag.Int("walk.steps", 18, "the length of the random walk")
)

// walk is a few users who do to their chats what users do.
type walk struct {
	*rig
	random *rand.Rand
	chats  [5][]string // each ends with an answer
}

func (w *walk) words(most int) string { return words(w.random.Int(), 1+w.random.IntN(most)) }

// move returns what a user does next to a chat, and the turns that they then send.
func (w *walk) move(turns []string) (string, []string) {
	if len(turns) == 0 || len(strings.Fields(strings.Join(turns, " "))) > 2200 {
		return "begin", []string{words(w.random.Int(), 150) + " " + w.words(700)}
	}
	turns = slices.Clone(turns)
	last := len(turns) - 1
	firstPart := func(text string) string {
		all := strings.Fields(text)
		return strings.Join(all[:1+w.random.IntN(len(all))], " ")
	}
	switch w.random.IntN(5) {
	case 0:
		return "regenerate", turns[:last]
	case 1:
		edited := 2 * w.random.IntN(len(turns)/2)
		return "edit", append(turns[:edited], firstPart(turns[edited])+" "+w.words(50))
	case 2:
		return "shorten the answer", append(turns[:last], firstPart(turns[last]), w.words(30))
	case 3:
		return "extend at length", append(turns, w.words(700))
	}
	return "extend", append(turns, w.words(30))
}

// disturb now and then takes the engine away.
func (w *walk) disturb() string {
	status := w.status("m")
	switch n := w.random.IntN(14); {
	case n < 2:
		w.unload("m")
		return " after standby"
	case n == 2 && status.PID != 0:
		w.signal(syscall.SIGKILL)
		w.await("a new engine", "m", func(s infer.ModelStatus) bool { return s.Starts > status.Starts })
		return " after a kill"
	}
	return ""
}

func TestEveryCachedAnswerOfARandomWalkIsRight(t *testing.T) {
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		// The pool is too small for all of the chats, so they displace one another.
		w := &walk{rig: newRig(t, kind, window(3400), func(s *config.Settings) { s.Parallel = 3 }), random: rand.New(rand.NewPCG(*walkSeed, 0))}
		cold := newOracle(t, kind)
		prompts, cached := 0, 0
		for step := range *walkSteps {
			after := w.disturb()
			user := w.random.IntN(len(w.chats))
			move, turns := w.move(w.chats[user])
			req := chat([]int{6, 40, 400}[w.random.IntN(3)], turns...)
			got := cold.check(w.rig, fmt.Sprintf("step %d: user %d: %s%s", step, user, move, after), req)
			if got.record.Retries > 0 {
				t.Fatalf("step %d: %s%s: the engine crashed", step, move, after)
			}
			w.chats[user] = append(turns, got.text)
			prompts += got.PromptTokens
			cached += got.CachedTokens
		}
		if t.Logf("%d of %d prompt tokens were cached", cached, prompts); cached*4 < prompts {
			t.Error("too little was cached for the comparison to mean anything")
		}
	})
}

func TestASlidingWindowIsRightAfterAnotherChatHasGrown(t *testing.T) {
	testengine.Essential(t)
	t.Parallel()
	r, cold := newRig(t, testmodel.Gemma3), newOracle(t, testmodel.Gemma3)
	b := r.ask(chat(6, words(1, 150)))
	a := r.ask(chat(400, words(2, 700)))
	r.ask(chat(6, words(1, 150), b.text, words(3, 700)))
	mostlyCached(t, "the same turn again", cold.check(r, "the same turn again", chat(400, words(2, 700))))
	shortened := strings.Join(strings.Fields(a.text)[:20], " ")
	cold.check(r, "after a shortened answer", chat(4, words(2, 700), shortened, words(4, 10)))
}
