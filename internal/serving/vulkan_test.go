package serving_test

import (
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/testkit/testcard"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// The oracle runs on the CPU, so this checks the device's arithmetic as well.
func TestAConversationSurvivesOnAVulkanDevice(t *testing.T) {
	engine := testcard.Vulkan(t)
	eachKind(t, func(t *testing.T, kind testmodel.Kind) {
		if kind == testmodel.Qwen35 {
			t.Skip("on the software driver, llama-server by itself computes recurrent layers wrongly")
		}
		r := newRig(t, kind, func(s *config.Settings) { s.Engine, s.ContextLength = engine, 2048 })
		cold := newOracle(t, kind)
		turns := []string{words(1, 600)}
		answer := cold.check(r, "the first turn", chat(8, turns...))
		status := r.status("m")
		wantWhollyOnCard(t, status)
		if status.Devices["Vulkan0"] != status.VRAMBytes {
			t.Errorf("it is on %v", status.Devices)
		}

		r.unload("m")
		turns = append(turns, answer.text, words(2, 20))
		mostlyCached(t, "after standby", cold.check(r, "after standby", chat(8, turns...)))
	})
}
