package main

import (
	"crypto/sha256"
	"fmt"
)

// request is sent to both servers. None makes either reach the network.
type request struct {
	route, body string
	header      string // "Name: value"
	status      int    // evenpace's
	because     string // why Ollama's status may be another
}

// additions are fields of later releases of Ollama, or of a dialect's own
// reference, that evenpace gives and Ollama 0.24 does not.
var additions = []string{
	"prompt_eval_cached_count", "[].capabilities",
	"prompt_tokens_details", ".error.code", ".error.param",
	"cache_write_tokens", ".reasoning object", "reasoning_summary_part", "function_call_arguments.done:.name",
	"cache_read_input_tokens", "cache_creation_input_tokens", ".content_block.signature",
	"completion_tokens_details", "output_tokens_details", "context_length", "max_model_len",
}

// omissions are the other way round. Ollama repeats the reasoning in the first
// field, as plain text; evenpace reads it back from the summary. And
// Ollama reports 1 for a setting that evenpace leaves to the model.
var omissions = []string{"encrypted_content", ".temperature float64", ".top_p float64"}

const (
	ask     = `"messages":[{"role":"user","content":"Name a colour."}]`
	chat    = `"model":"smol",` + ask
	brief   = `"options":{"num_predict":4,"temperature":0}`
	weather = `"name":"weather","description":"Look up the weather"`
	city    = `{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`
	tools   = `"tools":[{"type":"function","function":{` + weather + `,"parameters":` + city + `}}]`
	caller  = `"model":"caller-go",` + ask

	badInput = "bad input is the client's fault"
)

var blob = fmt.Sprintf("/api/blobs/sha256:%x", sha256.Sum256([]byte("blob")))

var requests = []request{
	{route: "GET /", status: 200},
	{route: "HEAD /", status: 200},
	{route: "GET /api/version", status: 200},
	{route: "GET /api/status", status: 200},
	{route: "GET /api/tags", status: 200},
	{route: "GET /api/ps", status: 200},
	{route: "GET /api/nothing", status: 404},
	{route: "GET /api/chat", status: 405},
	{route: "GET /api/version", header: "Origin: http://localhost:3000", status: 200},
	{route: "GET /api/version", header: "Origin: vscode-webview://editor", status: 200},
	{route: "GET /api/version", header: "Origin: https://example.org", status: 403},
	{route: "GET /api/version", header: "Origin: chrome-extension://translate", status: 403},
	{route: "GET /api/version", header: "Host: example.org", status: 403},
	{route: "GET /api/version", header: "Host: host.docker.internal", status: 200},

	{route: "POST /api/chat", body: `{"model":"smol"}`, status: 200},
	{route: "GET /api/ps", status: 200},
	{route: "POST /api/chat", body: `{` + chat + `,` + brief + `}`, status: 200},
	{route: "POST /api/chat", body: `{` + chat + `,` + brief + `,"stream":false,"logprobs":true,"top_logprobs":2}`, status: 200},
	{route: "POST /api/chat", body: `{` + chat + `,` + brief + `,"format":` + city + `,"think":false,"keep_alive":"10m"}`, status: 200},
	{route: "POST /api/chat", body: `{` + caller + `,` + tools + `}`, status: 200},
	{route: "POST /api/chat", body: `{` + caller + `,` + tools + `,"think":true,"stream":false}`, status: 200},
	{route: "POST /api/chat", body: `{` + chat + `,` + tools + `}`, status: 400},
	{route: "POST /api/chat", body: `{` + chat + `,"think":true}`, status: 400},
	{route: "POST /api/chat", body: `{` + chat + `,"keep_alive":"soon"}`, status: 400},
	{route: "POST /api/chat", body: `{` + chat + `,` + brief + `,"keep_alive":"300"}`, status: 200, because: "seconds in a string are accepted"},
	{route: "POST /api/chat", body: `{` + chat + `,"options":{"stop":"x"}}`, status: 400, because: badInput},
	{route: "POST /api/chat", body: `{` + chat + `,"format":"xml"}`, status: 400, because: badInput},
	{route: "POST /api/chat", body: `{"model":"smol","message":[{"role":"user","content":"Hi"}]}`, status: 400, because: "input under another name is not a load"},
	{route: "POST /api/chat", body: `{"model":"minilm",` + ask + `}`, status: 400},
	{route: "POST /api/chat", body: `{"model":"missing",` + ask + `}`, status: 404},
	{route: "POST /api/chat", body: `{` + ask + `}`, status: 400},
	{route: "POST /api/chat", body: `{"model":`, status: 400},
	{route: "POST /api/chat", status: 400},

	{route: "POST /api/generate", body: `{"model":"smol"}`, status: 200},
	{route: "POST /api/generate", body: `{"model":"SMOL:latest","prompt":"Name a colour.","system":"Be brief.",` + brief + `}`, status: 200},
	{route: "POST /api/generate", body: `{"model":"smol","prompt":"One, two,","raw":true,"stream":false,` + brief + `}`, status: 200},
	{route: "POST /api/generate", body: `{"model":"smol","prompt":"Go on.","context":[504,2365],"stream":false,` + brief + `}`, status: 200},
	{route: "POST /api/generate", body: `{"model":"smol","prompt":"two","template":"One, {{ .Prompt }},","stream":false,` + brief + `}`, status: 200},
	{route: "POST /api/generate", body: `{"model":"smol","prompt":"a","raw":true,"system":"b"}`, status: 400},
	{route: "POST /api/generate", body: `{"model":"smol","prompt":"a","suffix":"b"}`, status: 400},
	{route: "POST /api/generate", body: `{"model":"smol","prompt":"a","template":"{{"}`, status: 400, because: badInput},
	{route: "POST /api/generate", body: `{"model":"missing","keep_alive":0}`, status: 404},

	{route: "POST /api/embed", body: `{"model":"minilm","input":["One.","Two."],"dimensions":64}`, status: 200},
	{route: "POST /api/embed", body: `{"model":"minilm","input":""}`, status: 200},
	{route: "POST /api/embed", body: `{"model":"minilm","input":3}`, status: 400},
	{route: "POST /api/embed", body: `{"model":"missing","input":"One."}`, status: 404},
	{route: "POST /api/embed", body: `{"model":"smol","input":"One."}`, status: 400, because: "a chat model gives no embeddings"},
	{route: "POST /api/embeddings", body: `{"model":"minilm","prompt":"One."}`, status: 200},
	{route: "POST /api/embeddings", body: `{"model":"minilm"}`, status: 200},

	{route: "POST /api/create", body: `{"model":"made","from":"smol","system":"Be brief.","license":"Free","parameters":{"stop":["x"]},` + ask + `}`, status: 200},
	{route: "POST /api/create", body: `{"model":"also","from":"smol","stream":false}`, status: 200},
	{route: "POST /api/create", body: `{"model":"empty","stream":false}`, status: 400},
	{route: "POST /api/create", body: `{"model":"a b","from":"smol"}`, status: 400},
	{route: "POST /api/show", body: `{"name":"made"}`, status: 200},
	{route: "POST /api/show", body: `{"model":"minilm","verbose":true}`, status: 200},
	{route: "POST /api/show", body: `{"model":"missing"}`, status: 404},
	{route: "POST /api/show", body: `{}`, status: 400},
	{route: "POST /api/copy", body: `{"source":"made","destination":"also"}`, status: 200},
	{route: "POST /api/copy", body: `{"source":"missing","destination":"also"}`, status: 404},
	{route: "DELETE /api/delete", body: `{"model":"made"}`, status: 200},
	{route: "DELETE /api/delete", body: `{"name":"also"}`, status: 200},
	{route: "DELETE /api/delete", body: `{"model":"made"}`, status: 404},
	{route: "HEAD " + blob, status: 404},
	{route: "POST " + blob, body: "other", status: 400},
	{route: "POST " + blob, body: "blob", status: 201},
	{route: "POST " + blob, body: "blob", status: 200},
	{route: "HEAD " + blob, status: 200},

	{route: "GET /v1/models", status: 200},
	{route: "GET /v1/models/smol", status: 200},
	{route: "GET /v1/models/missing", status: 404},
	{route: "POST /v1/chat/completions", body: `{` + chat + `,"max_tokens":4,"temperature":0,"logprobs":true,"top_logprobs":2}`, status: 200},
	{route: "POST /v1/chat/completions", body: `{` + chat + `,"max_tokens":4,"stream":true,"stream_options":{"include_usage":true}}`, status: 200},
	{route: "POST /v1/chat/completions", body: `{` + caller + `,` + tools + `,"temperature":0}`, status: 200},
	{route: "POST /v1/chat/completions", body: `{` + caller + `,` + tools + `,"temperature":0,"stream":true}`, status: 200},
	{route: "POST /v1/chat/completions", body: `{"model":"smol","messages":[]}`, status: 400},
	{route: "POST /v1/chat/completions", body: `{"model":"missing",` + ask + `}`, status: 404},
	{route: "POST /v1/completions", body: `{"model":"smol","prompt":"One, two,","max_tokens":4}`, status: 200},
	{route: "POST /v1/completions", body: `{"model":"smol","prompt":"One, two,","max_tokens":4,"stream":true,"stream_options":{"include_usage":true}}`, status: 200},
	{route: "POST /v1/embeddings", body: `{"model":"minilm","input":["One."]}`, status: 200},
	{route: "POST /v1/embeddings", body: `{"model":"minilm","input":"One.","encoding_format":"base64"}`, status: 200},
	{route: "POST /v1/embeddings", body: `{"model":"minilm","input":[]}`, status: 400},
	{route: "POST /v1/embeddings", body: `{"model":"minilm","input":[[9906,1917]]}`, status: 400},
	{route: "POST /v1/responses", body: `{"model":"smol","input":"What is the capital of France?","temperature":0,"text":{"format":{"type":"json_schema","name":"n","schema":{"enum":["Paris"]}}}}`, status: 200},
	{route: "POST /v1/responses", body: `{"model":"smol","input":"What is the capital of France?","temperature":0,"text":{"format":{"type":"json_schema","name":"n","schema":{"enum":["Paris"]}}},"stream":true}`, status: 200},
	{route: "POST /v1/responses", body: `{"model":"caller-go","input":"Hi","temperature":0,"stream":true,"tools":[{"type":"function",` + weather + `,"parameters":` + city + `}]}`, status: 200},
	{route: "POST /v1/messages", body: `{` + chat + `,"max_tokens":4,"temperature":0}`, status: 200},
	{route: "POST /v1/messages?beta=true", body: `{` + chat + `,"max_tokens":4,"temperature":0,"stream":true}`, status: 200},
	{route: "POST /v1/messages", body: `{` + caller + `,"max_tokens":40,"temperature":0,"stream":true,"thinking":{"type":"enabled","budget_tokens":1024},"tools":[{` + weather + `,"input_schema":` + city + `}]}`, status: 200},
	{route: "POST /v1/messages", body: `{` + chat + `}`, status: 400},
	{route: "POST /v1/messages", body: `{"model":"missing","max_tokens":4,` + ask + `}`, status: 404},
	{route: "POST /v1/messages/count_tokens", body: `{` + chat + `}`, status: 200, because: "Ollama has no count_tokens"},

	{route: "POST /api/generate", body: `{"model":"smol","keep_alive":0}`, status: 200},
	{route: "POST /api/chat", body: `{"model":"caller-go","messages":[],"keep_alive":0}`, status: 200},
}
