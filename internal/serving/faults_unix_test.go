//go:build unix

package serving_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

func (r *rig) signal(signal syscall.Signal) {
	if pid := r.status("m").PID; pid == 0 || syscall.Kill(pid, signal) != nil {
		r.t.Errorf("no engine to signal: %+v", r.status("m"))
	}
}

func (r *rig) signalAt(event int, signal syscall.Signal) func(int) {
	return func(n int) {
		if n == event {
			r.signal(signal)
		}
	}
}

func TestAnAnswerGoesOnAfterItsEngineIsKilled(t *testing.T) {
	testengine.Essential(t)
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		r := newRig(t, kind)
		if kind == testmodel.Llama { // the others go through the engine's chat parser
			r.Add(t, "m", testmodel.New(t, testmodel.Spec{Template: plainTemplate}))
		}
		got := r.try(t.Context(), chat(600, words(1, 200)), r.signalAt(10, syscall.SIGKILL))
		if got.err != nil || got.AnswerTokens != 600 || len(strings.Fields(got.text)) != 600 || got.record.Retries != 1 || got.record.Recovery == 0 {
			t.Errorf("%d words, %v: %+v", len(strings.Fields(got.text)), got.err, got.record)
		}
		if whole := r.ask(chat(30, words(1, 200))); !strings.HasPrefix(got.text, whole.text) {
			t.Errorf("it went on with %.130q, not %q", got.text, whole.text)
		}
	})
}

func TestAFrozenEngineIsReportedAndReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	done := r.start(t.Context(), chat(1000, "hi"), r.signalAt(10, syscall.SIGSTOP))
	r.await("the stall", "m", func(s infer.ModelStatus) bool { return s.Stalled })
	if got := <-done; got.err != nil || len(strings.Fields(got.text)) != 1000 || r.status("m").Stalled {
		t.Errorf("%v: %+v", got.err, got.record)
	}
	r.signal(syscall.SIGSTOP)
	if got := r.ask(chat(4, "frozen while idle")); got.record.Retries != 1 || r.status("m").Starts != 3 {
		t.Errorf("%+v", got.record)
	}
}

func TestAnIdleEngineThatDiesComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	r.ask(chat(1, "hi"))
	r.signal(syscall.SIGKILL)
	r.await("a new engine", "m", func(s infer.ModelStatus) bool { return s.Starts == 2 && s.State == infer.Ready })
}

// The engine cannot start a grammar in the middle for a raw prompt.
func TestARawPromptWithAFormatEndsInARetryableError(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	req := chat(4000)
	req.Completion = &infer.Completion{Text: "hi"}
	req.Format = &infer.Format{Schema: json.RawMessage(`{"type":"array","items":{"type":"string"},"minItems":500}`)}
	got := r.try(t.Context(), req, r.signalAt(3, syscall.SIGKILL))
	if got.err == nil || infer.AsError(got.err).Kind != infer.Interrupted || got.record.Outcome != timing.Failed {
		t.Errorf("%v: %+v", got.err, got.record)
	}
}

func TestARequestThatKillsTheEngineFailsAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	bystander := r.start(t.Context(), chat(2500, "innocent"), nil)
	r.await("the bystander", "m", func(s infer.ModelStatus) bool { return s.KVUsed > 0 })

	// Whichever engine makes it a token is killed.
	killed := 0
	killer := r.try(t.Context(), chat(7000, "guilty"), func(int) {
		if status := r.status("m"); status.PID != 0 && status.PID != killed {
			killed = status.PID
			_ = syscall.Kill(killed, syscall.SIGKILL)
		}
	})
	if killer.err == nil || !strings.Contains(killer.err.Error(), "twice") {
		t.Errorf("%v: %+v", killer.err, killer.record)
	}
	if got := <-bystander; got.err != nil || got.AnswerTokens != 2500 {
		t.Errorf("the bystander: %v: %+v", got.err, got.record)
	}
}

func TestASchemaThatKillsTheEngineFailsAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	bystander := r.start(t.Context(), chat(2000, "innocent"), nil)
	r.await("the bystander", "m", func(s infer.ModelStatus) bool { return s.KVUsed > 0 })
	req := chat(9, "guilty")
	req.Format = &infer.Format{Schema: json.RawMessage(`{"type":"string","pattern":"^*a$"}`)}
	// A build that survives it refuses it instead.
	if got := r.try(t.Context(), req, nil); got.err == nil || got.record.Retries > 1 {
		t.Errorf("%v: %+v", got.err, got.record)
	}
	if got := <-bystander; got.err != nil || got.AnswerTokens != 2000 {
		t.Errorf("the bystander: %v: %+v", got.err, got.record)
	}
}

func TestAWindowThatFailsToLoadFailsOnlyItsRequest(t *testing.T) {
	wrapper := filepath.Join(t.TempDir(), "llama-server")
	script := `#!/bin/sh
case "$*" in *"--ctx-size 8192"* | *"--ctx-size 4096"*) echo "0.00.1 E alloc: failed to allocate buffer"; exit 1;; esac
exec "` + testengine.Path(t) + `" "$@"`
	if err := os.WriteFile(wrapper, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Parallel()
	r := newRig(t, testmodel.Llama, window(1024), func(s *config.Settings) { s.Engine = wrapper })
	if err := r.try(t.Context(), chat(4, words(1, 3000)), nil).err; err == nil || infer.AsError(err).Kind != infer.TooLong {
		t.Errorf("the long request: %v", err)
	}
	r.Server = r.Restart(t)
	if r.ask(chat(4, words(1, 1500))); r.status("m").Window != 2048 {
		t.Errorf("%+v", r.status("m"))
	}
}

// llama.cpp's RPC server takes one client at a time, so a second cannot even list it.
func TestAModelTakesOverADeviceThatServesOneEngine(t *testing.T) {
	dir := t.TempDir()
	script := `#!/bin/sh
case "$*" in
*--list-devices*)
	if kill -0 "$(cat ` + dir + `/pid)"; then exec sleep 600; fi
	echo "  RPC0: 127.0.0.1:1 (100 MiB, 100 MiB free)"; exit;;
*--ctx-size*) echo $$ >` + dir + `/pid;;
esac
exec "` + testengine.Path(t) + `" "$@"`
	if err := os.WriteFile(filepath.Join(dir, "llama-server"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Parallel()
	r := newRig(t, testmodel.Llama, func(s *config.Settings) { s.Engine = filepath.Join(dir, "llama-server") })
	r.Add(t, "other", testmodel.New(t, testmodel.Spec{Seed: 2}))
	r.ask(chat(1, "hi"))
	if got := r.ask(on("other", chat(1, "hi"))); r.status("m").State != infer.Standby || got.record.Queue > time.Minute {
		t.Errorf("%+v, after %+v", r.status("m"), got.record)
	}
}

func TestClosingEndsAnswersClearlyAndSavesThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, testmodel.Llama)
	answering, started := context.WithCancel(t.Context())
	done := r.start(t.Context(), chat(7000, words(1, 1000)), func(int) { started() })
	<-answering.Done()
	pid, next := r.status("m").PID, r.Restart(t)
	if got := <-done; got.err == nil || infer.AsError(got.err).Kind != infer.Busy || syscall.Kill(pid, 0) == nil {
		t.Errorf("%v: %+v", got.err, got.record)
	}
	r.Server = next
	mostlyCached(t, "after the restart", r.ask(chat(1, words(1, 1000))))
}
