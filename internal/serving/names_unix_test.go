//go:build unix

package serving_test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func TestAnAnswerStaysOnTheWeightsThatBeganIt(t *testing.T) {
	for name, kill := range map[string]bool{"as its window grows": false, "after a crash": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testmodel.Llama, window(1024))
			newWeights := testmodel.New(t, testmodel.Spec{Seed: 2})
			old, err := r.Catalog.Get("m")
			if err != nil {
				t.Fatal(err)
			}
			// The engine stands still while the name is replaced, and the second request is answered.
			var second reply
			got := r.try(t.Context(), chat(900, words(1, 500)), func(event int) {
				if event > 1 {
					return
				}
				pid := r.status("m").PID
				r.signal(syscall.SIGSTOP)
				r.Add(t, "m", newWeights)
				second = r.try(t.Context(), chat(8, "hi"), nil)
				_ = syscall.Kill(pid, map[bool]syscall.Signal{true: syscall.SIGKILL, false: syscall.SIGCONT}[kill])
			})
			if got.err != nil || got.AnswerTokens != 900 || second.err != nil {
				t.Fatalf("%v, %v: %+v", got.err, second.err, got.record)
			}
			if want := r.ask(chat(8, "hi")); second.text != want.text {
				t.Errorf("the second request got %q, and a third %q", second.text, want.text)
			}
			r.await("the old engine's end", "m", func(infer.ModelStatus) bool { return len(r.Service.Status()) == 1 })
			if _, err := os.Stat(old.Weights); err == nil {
				t.Error("the old weights were never deleted")
			}

			// Only the old weights find the answer's last word likely.
			said := strings.Fields(got.text)
			ending := chat(1, words(1, 500), strings.TrimSuffix(got.text, " "+said[len(said)-1]))
			ending.Logprobs, ending.TopLogprobs = true, 3
			top := newRig(t, testmodel.Llama).ask(ending).top
			if !slices.ContainsFunc(top, func(p infer.Logprob) bool { return p.Token == " "+said[len(said)-1] }) {
				t.Errorf("the answer ended in %q, and the old weights say %+v", said[len(said)-1], top)
			}
			if first := newRig(t, testmodel.Llama).ask(chat(8, "hi")); first.text == second.text {
				t.Errorf("the second request got the old weights' %q", first.text)
			}
		})
	}
}

func TestADerivedModelIsKnownByItsOwnName(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.ask(chat(1, "hi"))
	if _, err := r.Catalog.Create("pirate", catalog.Spec{From: "m", System: "arr"}); err != nil {
		t.Fatal(err)
	}
	if got := r.ask(on("pirate", chat(1, "hi"))).record; got.AskedModel != "pirate:latest" || got.Model != "m:latest" {
		t.Errorf("%+v", got)
	}
	if names := r.status("m").Names(); !slices.Equal(names, []string{"m:latest", "pirate:latest"}) {
		t.Errorf("the engine runs %q", names)
	}
	long := on("pirate", chat(1, words(1, 200)))
	long.Options.ContextLimit = new(100)
	if err := r.try(t.Context(), long, nil).err; err == nil || !strings.Contains(err.Error(), "pirate:latest") {
		t.Errorf("too long a prompt: %v", err)
	}
}
