package llamacpp

import (
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

var errOtherAnswer = infer.Errorf(infer.Interrupted, "the engine read the paused answer differently, and cannot continue it; send the request again")

const whiteSpace = " \t\r\n"

// echo is what a continued answer has yet to repeat. The engine is asked to send
// the whole answer again, because only then does a half-written tool call come
// from its start, and because it would otherwise repeat or drop white space.
type echo struct {
	reasoning, text string
	thoughtIsOver   bool
}

func newEcho(said *infer.Message) *echo {
	if said == nil {
		return &echo{}
	}
	return &echo{reasoning: said.Reasoning, text: said.Content, thoughtIsOver: said.Content != ""}
}

// remove takes out of an event what the client already has. It reports false if
// the event says something else in that place.
func (e *echo) remove(event *infer.Event) bool {
	same := skip(&e.reasoning, &event.Reasoning) && skip(&e.text, &event.Text)
	if e.thoughtIsOver && strings.Trim(event.Reasoning, whiteSpace) == "" {
		event.Reasoning = "" // the template's line break before the closing tag
	}
	return same
}

// skip advances both texts while they agree. White space that only one has is
// passed over, since templates add and trim it around reasoning.
func skip(said, echoed *string) bool {
	for *said != "" && *echoed != "" {
		switch {
		case (*said)[0] == (*echoed)[0]:
			*said = (*said)[1:]
			*echoed = (*echoed)[1:]
		case strings.IndexByte(whiteSpace, (*echoed)[0]) >= 0:
			*echoed = (*echoed)[1:]
		case strings.IndexByte(whiteSpace, (*said)[0]) >= 0:
			*said = (*said)[1:]
		default:
			return false
		}
	}
	return true
}
