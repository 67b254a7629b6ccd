package prompt

import (
	"io"
	"testing"

	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/engine/llamacpp"
	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/models/chattemplate"
	"github.com/evenpace/evenpace/internal/testkit/testengine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// Capabilities are found without the engine, whose Jinja is another.
func TestCapabilitiesAgreeWithTheEngine(t *testing.T) {
	names := map[string]string{testmodel.Template: "generated", testmodel.NoCallsTemplate: "no-calls"}
	for name, template := range testmodel.PublishedTemplates(t) {
		names[template] = name
	}
	for _, field := range libraryField.FindAllStringSubmatch(librarySource(t), -1) {
		switch field[1] {
		case "model":
			names[""] = unquoteJS(t, field[2])
		case "gguf":
			names[unquoteJS(t, field[2])] = names[""]
		}
	}
	delete(names, "")
	for template, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			engine, err := llamacpp.Start(t.Context(), llamacpp.Launch{
				Build: testengine.Build(t), SaveDir: t.TempDir(),
				Model: catalog.Model{
					Weights: testmodel.New(t, testmodel.Spec{Layers: 1, Template: template}),
					Header:  catalog.Header{ChatTemplate: template}, Capabilities: []catalog.Capability{catalog.Completion},
				},
				Spec: engine.Spec{Shape: engine.Shape{Window: 256, KVTokens: 256, Slots: 1}, Threads: 1, Output: io.Discard},
			})
			if err != nil {
				t.Fatal(err)
			}
			defer engine.Stop()
			if _, err := engine.Render(t.Context(), &infer.Request{Messages: chat("user: hi")}); err != nil {
				if chattemplate.WithCalls(template) != template {
					t.Fatalf("with calls added: %v", err)
				}
				t.Skipf("the engine makes no prompt to compare with: %v", err)
			}
			traits, err := engine.Traits(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			thinks := chattemplate.Thinks(func(req *infer.Request) string {
				prompt, _ := engine.Render(t.Context(), req)
				return prompt
			})
			found := chattemplate.Inspect(template)
			if !found.Rendered || found.Tools != traits.CanCall() || found.Thinks != thinks || traits.DropsSystem && !found.DropsSystem {
				t.Errorf("found %+v\nthe engine shows %+v, and thinking is %v", found, traits, thinks)
			}
		})
	}
}
