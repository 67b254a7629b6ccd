package external

import (
	"testing"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// The tests through the whole server are in another package, since it imports this one.

func LlamaServer(t *testing.T) config.ExternalModel { return llamaServer(t, testmodel.Llama) }

func Ollama(t *testing.T) config.ExternalModel { return ollamaServe(t, "tiny") }

func SleepingVLLM() config.ExternalModel { return vllmCommand("1", "--enable-sleep-mode") }

func URLOf(e engine.Engine) string { return e.(*Engine).client.URL }
