package infer

import "context"

// Service answers requests. Cancelling a context stops its work wherever it
// is. Failures are an *Error, or the context's error.
type Service interface {
	// Generate calls emit for each step of the answer, on the caller's
	// goroutine. A slow emit holds up no other request; an error from it ends
	// this one. Nothing is emitted before the first token, so an early failure
	// can still become an HTTP status.
	Generate(ctx context.Context, req *Request, emit func(Event) error) (Result, error)
	Embed(ctx context.Context, req *EmbedRequest) (Embeddings, error)
	Rerank(ctx context.Context, req *RerankRequest) (Ranking, error)

	// PromptTokens returns the tokens that Generate would read for req.
	PromptTokens(ctx context.Context, req *Request) ([]int32, error)
	Tokenize(ctx context.Context, call Call, text string, addSpecial bool) ([]int32, error)
	Detokenize(ctx context.Context, call Call, tokens []int32) (string, error)

	// Load makes a model resident, and Unload puts it in standby. Running
	// answers are paused for that, and go on when it has loaded again.
	Load(ctx context.Context, call Call) error
	Unload(ctx context.Context, model string) error
	// ContextLength is the most tokens that a request to a model may really use,
	// or zero where that is unknown. It loads nothing.
	ContextLength(ctx context.Context, model string) int
	// Status describes every model used since the server started, by name.
	Status() []ModelStatus
}
