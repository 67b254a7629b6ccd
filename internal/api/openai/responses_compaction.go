package openai

import (
	"encoding/json"
	"strings"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// summaryRequest is what a compaction_trigger asks of the model.
const summaryRequest = "Write a summary of this conversation that will replace it. Keep all that is needed to go on: " +
	"the task, decisions, what is done, what remains, and exact names and paths. Write only the summary."

// compaction is the encrypted_content of a compaction item, which is not
// encrypted where evenpace or Ollama made it. Only Ollama retains messages.
type compaction struct {
	Summary  string `json:"summary"`
	Retained []struct {
		Role       infer.Role `json:"role"`
		Content    string     `json:"content"`
		Thinking   string     `json:"thinking"`
		Images     [][]byte   `json:"images"`
		ToolName   string     `json:"tool_name"`
		ToolCallID string     `json:"tool_call_id"`
		ToolCalls  []struct {
			ID       string   `json:"id"`
			Function pastCall `json:"function"`
		} `json:"tool_calls"`
	} `json:"retained,omitempty"`
}

func addCompaction(req *infer.Request, content string) {
	if content == "" {
		return
	}
	var c compaction
	if httpio.CheckSize([]byte(content)) != nil || json.Unmarshal([]byte(content), &c) != nil || c.Summary == "" {
		c = compaction{Summary: httpio.Readable(content)}
	}
	addMessage(req, infer.Message{Role: infer.User, Content: "Summary of the conversation so far:\n" + c.Summary})
	for _, kept := range c.Retained {
		m := infer.Message{Role: kept.Role, Content: kept.Content, Reasoning: kept.Thinking, ToolName: kept.ToolName, ToolCallID: kept.ToolCallID}
		for _, image := range kept.Images {
			m.Images = append(m.Images, infer.Image{Data: image})
		}
		for _, call := range kept.ToolCalls {
			m.ToolCalls = append(m.ToolCalls, httpio.ToolCall(call.ID, call.Function.Name, call.Function.Arguments))
		}
		addMessage(req, m)
	}
}

// compact answers with one item that holds the summary. The client throws its
// history away for it, so a summary that is not whole is an error.
func (r *responder) compact(service infer.Service, req *infer.Request) error {
	var answer httpio.Answer
	result, err := r.x.Generate(service, req, answer.Add)
	if err != nil {
		return err
	}
	summary := strings.TrimSpace(answer.Text.String())
	if summary == "" || result.Finish != infer.FinishStop {
		return infer.Errorf(infer.Internal, "the model did not finish its summary of the conversation; compact it earlier, or try again")
	}
	r.begin()
	item := &outputItem{kind: compactionItem}
	item.text.WriteString(httpio.Encode(compaction{Summary: summary}))
	r.open(item)
	return r.finish(result)
}
