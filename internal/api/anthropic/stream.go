package anthropic

import (
	"time"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/infer"
)

// streamer sends an answer as blocks, one open at a time.
type streamer struct {
	x      *httpio.Exchange
	model  string
	thinks bool // the request asks for thinking
	pings  int
	blocks int
	open   string      // the open block's type
	calls  map[int]int // from the engine's index to the block's
	err    error       // the first failed write; later ones are skipped
}

func (s *Routes) stream(x *httpio.Exchange, req *infer.Request) error {
	x.BreakStream = func(failure *httpio.Failure) error { return x.Event("error", Errors(failure)) }
	out := &streamer{x: x, model: req.Model, thinks: *req.Think.Enabled, calls: map[int]int{}}
	x.Heartbeat = out.heartbeat
	result, err := x.Generate(s.Service, req, out.add)
	if err != nil {
		return err
	}
	if out.blocks == 0 {
		out.start(text(""))
	}
	out.send("content_block_stop", object{"index": out.blocks - 1})
	reason, sequence := stopReason(result)
	out.send("message_delta", object{"delta": object{"stop_reason": reason, "stop_sequence": sequence}, "usage": usage(result.Usage)})
	out.send("message_stop", object{})
	return out.err
}

func (s *streamer) send(name string, event object) {
	if s.err == nil {
		event["type"] = name
		s.err = s.x.Event(name, event)
	}
}

// maxPings is four minutes of heartbeats. Claude Code gives up on a stream that
// has had only pings for ten.
const maxPings = int(4 * time.Minute / httpio.HeartbeatInterval)

// heartbeat adds nothing to the open block. Before the first block it pings,
// and after maxPings it opens the block that the answer most likely begins with.
func (s *streamer) heartbeat() error {
	switch {
	case s.blocks > 0:
	case s.pings < maxPings:
		s.pings++
		s.send("ping", object{})
		return s.err
	case s.thinks:
		s.start(thinking(""))
	default:
		s.start(text(""))
	}
	s.delta(s.blocks-1, s.open, "")
	return s.err
}

func (s *streamer) start(block object) {
	if s.blocks == 0 {
		// The counts are known only at the end, and message_delta carries them.
		s.send("message_start", object{"message": message(s.x.ID, s.model, infer.Usage{})})
	} else {
		s.send("content_block_stop", object{"index": s.blocks - 1})
	}
	s.send("content_block_start", object{"index": s.blocks, "content_block": block})
	s.blocks++
	s.open = block["type"].(string)
}

// deltas gives, for each type of block, the type of its deltas and their field.
var deltas = map[string]struct{ kind, field string }{
	"thinking": {"thinking_delta", "thinking"},
	"text":     {"text_delta", "text"},
	"tool_use": {"input_json_delta", "partial_json"},
}

func (s *streamer) delta(index int, blockType, value string) {
	d := deltas[blockType]
	s.send("content_block_delta", object{"index": index, "delta": object{"type": d.kind, d.field: value}})
}

func (s *streamer) add(event infer.Event) error {
	if event.Reasoning != "" {
		if s.open != "thinking" {
			s.start(thinking(""))
		}
		s.delta(s.blocks-1, "thinking", event.Reasoning)
	}
	if event.Text != "" {
		if s.open != "text" {
			s.start(text(""))
		}
		s.delta(s.blocks-1, "text", event.Text)
	}
	for _, piece := range event.ToolCalls {
		if _, begun := s.calls[piece.Index]; !begun {
			s.calls[piece.Index] = s.blocks
			s.start(toolUse(infer.ToolCall{ID: httpio.CallID(piece.ID), Name: piece.Name, Arguments: "{}"}))
		}
		if piece.Arguments != "" {
			s.delta(s.calls[piece.Index], "tool_use", piece.Arguments)
		}
	}
	return s.err
}
