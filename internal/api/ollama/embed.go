package ollama

import (
	"encoding/json"
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// embedFields are what both routes have in common.
type embedFields struct {
	callFields
	Options map[string]json.RawMessage `json:"options"`
}

// contextLimit returns num_ctx, or 0 without one.
func (f *embedFields) contextLimit() (int, error) {
	options, err := infer.ParseOptions(f.Options)
	switch {
	case err != nil || options.ContextLimit == nil:
		return 0, err
	case *options.ContextLimit == 0:
		return 0, infer.Invalidf("num_ctx", "input exceeds maximum context length and cannot be truncated further: num_ctx is 0")
	}
	return max(*options.ContextLimit, 0), nil
}

type embedResponse struct {
	Model        string        `json:"model"`
	Embeddings   [][]float32   `json:"embeddings"`
	Total        time.Duration `json:"total_duration,omitempty"`
	Load         time.Duration `json:"load_duration,omitempty"`
	PromptTokens int           `json:"prompt_eval_count,omitempty"`
}

func (s *Routes) embed(x *httpio.Exchange) error {
	var body struct {
		embedFields
		Input      httpio.TextOr[string] `json:"input"`
		Truncate   *bool                 `json:"truncate"`
		Dimensions int                   `json:"dimensions"`
	}
	if err := x.Read(&body); err != nil {
		return err
	}
	if body.Dimensions < 0 {
		return infer.Invalidf("dimensions", "dimensions must not be negative")
	}
	req := &infer.EmbedRequest{Truncate: unlessFalse(body.Truncate), Dimensions: body.Dimensions, Normalize: true}
	if body.Input.Text == nil || *body.Input.Text != "" {
		for _, text := range httpio.Strings(body.Input) {
			req.Inputs = append(req.Inputs, infer.Completion{Text: text})
		}
	}
	result, err := s.embedOrLoad(x, body.embedFields, "input", req)
	if err != nil {
		return err
	}
	response := embedResponse{Model: body.Model, Embeddings: [][]float32{}}
	if len(result.Vectors) > 0 {
		response = embedResponse{body.Model, result.Vectors, max(result.Total, 1), max(result.Load, 1), result.PromptTokens}
	}
	return x.JSON(response)
}

// embeddings is the older route: one prompt, and a vector that is not scaled.
func (s *Routes) embeddings(x *httpio.Exchange) error {
	var body struct {
		embedFields
		Prompt string `json:"prompt"`
	}
	if err := x.Read(&body); err != nil {
		return err
	}
	req := &infer.EmbedRequest{}
	if body.Prompt != "" {
		req.Inputs = []infer.Completion{{Text: body.Prompt}}
	}
	result, err := s.embedOrLoad(x, body.embedFields, "prompt", req)
	if err != nil {
		return err
	}
	vector := []float32{}
	if len(result.Vectors) > 0 {
		vector = result.Vectors[0]
	}
	return x.JSON(map[string]any{"embedding": vector})
}

// embedOrLoad embeds the inputs, which came in inputField. Without any, it only
// loads or unloads the model.
func (s *Routes) embedOrLoad(x *httpio.Exchange, fields embedFields, inputField string, req *infer.EmbedRequest) (result infer.Embeddings, err error) {
	if req.Call, err = fields.call(x); err != nil {
		return result, err
	}
	if len(req.Inputs) == 0 {
		if err := x.CheckMisnamed(inputField); err != nil {
			return result, err
		}
		_, err = s.loadOrUnload(x, req.Call)
		return result, err
	}
	if req.ContextLimit, err = fields.contextLimit(); err != nil {
		return result, err
	}
	result, err = httpio.Await(x, func() (infer.Embeddings, error) { return s.Service.Embed(x.Context(), req) })
	return result, explainCloud(fields.Model, err)
}
