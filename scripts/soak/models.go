package main

import (
	"slices"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

const (
	// The main model is left alone after the first half, so its engine grows old.
	mainModel = "main"
	// This one keeps getting new weights. They have no remembered window, so it can keep growing too.
	changingModel  = "changing"
	slidingModel   = "sliding"
	recurrentModel = "recurrent"
	callerModel    = "caller" // answers everything with the same tool call
	embedder       = "embedder"
	reranker       = "reranker"
)

// noteWords are the tokens in the caller's one argument. Each may stand only once in a script.
var noteWords = func() (words []string) {
	for _, letter := range "bdjklmnprvwz" {
		for _, vowel := range "aeiou" {
			words = append(words, " "+string([]rune{letter, vowel, letter}))
		}
	}
	return words
}()

var models = map[string]testmodel.Spec{
	mainModel:      chatModel(testmodel.Llama, 0),
	changingModel:  chatModel(testmodel.Llama, 1),
	slidingModel:   chatModel(testmodel.Gemma3, 0),
	recurrentModel: chatModel(testmodel.Qwen35, 0),
	callerModel: {Layers: 1, Answer: slices.Concat(
		[]string{"<tool_call>", "\n" + `{"name": "` + testclient.ToolName + `", "arguments": {"text": "`},
		noteWords,
		[]string{`"}}` + "\n", "</tool_call>"},
	)},
	embedder: {Kind: testmodel.Bert, Layers: 1},
	reranker: {Kind: testmodel.Reranker, Layers: 1},
}

// chatModel says words without end: as reasoning where thinking is on, and otherwise as text.
func chatModel(kind testmodel.Kind, seed int) testmodel.Spec {
	spec := testmodel.Spec{Kind: kind, Seed: seed, Template: testmodel.ThinkingTemplate, OpensString: true}
	if kind == testmodel.Llama {
		spec.Layers = 1 // most requests go to these, and the soak is about the server
	}
	return spec
}
