package diagnose

// rewrites has the sentence that "evenpace why" shows for each change that package
// prompt may make to a request.
var rewrites = map[string]string{
	"billing-line":         "A billing line that changes with each request was left out of the system prompt, so that the cache holds.",
	"late-system-message":  "A system message in the middle of the conversation was sent as a user message in the same place, so that the cache holds.",
	"sorted-tools":         "The tools were sorted by name, so that the cache holds.",
	"image-left-out":       "An image in a tool's result or an earlier message was replaced by a note, since the model cannot see images.",
	"tool-schema":          "A tool's schema was mended for the engine. What it could not enforce was moved into a description.",
	"call-arguments":       "A past tool call had no name, or arguments that were not a JSON object. Their text was sent inside one.",
	"result-order":         "Tool results were put right after their calls, and in the same order.",
	"result-without-call":  "A tool's result that answers no call was sent as a user message.",
	"call-without-result":  "A past tool call had no result, and was given a note that says so.",
	"call-ids":             "The ids of past tool calls were shortened to the nine characters that the chat template takes.",
	"text-with-calls":      "The assistant's text beside a tool call was moved into the call's result, since the chat template would drop it.",
	"one-call-per-message": "Several tool calls in one message were sent one after another, since the chat template takes only one.",
	"tools-as-text":        "Past tool calls or their results were sent as text, since the chat template would drop them.",
	"system-as-user":       "The system prompt was put before the first user message, since the chat template would drop it.",
	"no-opening-user":      "A short user message was added at the start, since the chat template needs one there.",
	"alternating-roles":    "Messages were joined, or a short one added, since the chat template needs user and assistant to take turns.",
}
