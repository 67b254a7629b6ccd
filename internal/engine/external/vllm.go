package external

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/engine"
)

// sleeper is a vLLM that can move its weights to RAM and back.
type sleeper struct{ *Engine }

// canSleep wants the flag as well as the routes: VLLM_SERVER_DEV_MODE alone
// adds the routes, but not the means to free any memory.
func (e *Engine) canSleep(ctx context.Context, m config.ExternalModel) bool {
	flagged := slices.ContainsFunc(m.Command, func(arg string) bool {
		return strings.Contains(strings.ReplaceAll(arg, "_", "-"), "--enable-sleep-mode")
	})
	if !flagged {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return e.client.Get(ctx, "/is_sleeping", nil) == nil
}

// Sleep uses level 1, which keeps the weights in RAM. Level 2 would discard them.
func (s sleeper) Sleep(ctx context.Context) error { return s.setSleeping(ctx, "/sleep?level=1", true) }

// Wake brings the weights back to the GPU.
func (s sleeper) Wake(ctx context.Context) error { return s.setSleeping(ctx, "/wake_up", false) }

// setSleeping waits for the new state too, since the route may answer before it is reached.
func (s sleeper) setSleeping(ctx context.Context, route string, asleep bool) error {
	if err := s.client.Post(ctx, route, nil, nil); err != nil {
		return fmt.Errorf("%s: %w", route, err)
	}
	for {
		var state struct {
			Asleep bool `json:"is_sleeping"`
		}
		if err := s.client.Get(ctx, "/is_sleeping", &state); err != nil {
			return fmt.Errorf("%s: %w", route, err)
		}
		if state.Asleep == asleep {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s had no effect: %w", route, ctx.Err())
		case <-time.After(5 * minPoll):
		}
	}
}

// tokensCounted sums vLLM's counters of tokens read and written. Its web server
// goes on answering when the process that does the work is frozen, but these stop.
func (e *Engine) tokensCounted(ctx context.Context) (int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.client.URL+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	if e.client.Key != "" {
		request.Header.Set("Authorization", "Bearer "+e.client.Key)
	}
	response, err := e.client.HTTP.Do(request)
	if err != nil {
		return 0, cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", engine.ErrLost, err))
	}
	defer response.Body.Close()
	// A page that is cut off or missing counts fewer tokens. That is no error,
	// since the engine did answer.
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, _ := parser.TextToMetricFamilies(response.Body)
	var total float64
	for _, name := range []string{"vllm:generation_tokens_total", "vllm:prompt_tokens_total"} {
		for _, metric := range families[name].GetMetric() {
			total += metric.GetCounter().GetValue()
		}
	}
	return int64(total), ctx.Err()
}
