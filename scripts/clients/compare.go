package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// reply is what is compared of an answer.
type reply struct {
	status      int
	contentType string
	// shape has an entry for each place in the JSON and the type found there,
	// such as ".message.content string". A stream's is that of all its items.
	shape map[string]bool
	body  string
}

// compare sends each request to both servers. They must give the same status,
// and evenpace must give every field that Ollama does, with the same type,
// but for the differences that requests.go lists.
func compare(ctx context.Context, h *harness) error {
	ollama, err := h.start(ctx, "ollama", h.ollama)
	if err != nil {
		return err
	}
	defer ollama.stop()
	var failures []error
	differing := 0
	for _, r := range requests {
		theirs, err := ollama.ask(ctx, r)
		if err != nil {
			return err
		}
		ours, err := h.evenpace.ask(ctx, r)
		if err != nil {
			return err
		}
		if problems := r.differences(theirs, ours); len(problems) > 0 {
			failures = append(failures, fmt.Errorf("%s %.300s\n  %s\n  Ollama:   %.600q\n  evenpace: %.600q",
				r.route, r.body, strings.Join(problems, "\n  "), theirs.body, ours.body))
		} else if theirs.status != ours.status {
			differing++
			fmt.Printf("     %d for Ollama's %d: %s\n", ours.status, theirs.status, r.because)
		}
	}
	fmt.Printf("     %d requests: %d alike, %d with another status on purpose, %d unexplained\n",
		len(requests), len(requests)-differing-len(failures), differing, len(failures))
	return errors.Join(failures...)
}

func (r request) differences(theirs, ours reply) (problems []string) {
	if ours.status != r.status || (theirs.status != ours.status && r.because == "") {
		return []string{fmt.Sprintf("status %d, want %d; Ollama gives %d", ours.status, r.status, theirs.status)}
	}
	if theirs.status != ours.status || len(theirs.shape) == 0 && ours.status >= 400 {
		return nil // Ollama's error is not JSON, or is not an error
	}
	if theirs.contentType != ours.contentType {
		problems = append(problems, fmt.Sprintf("Content-Type %q; Ollama gives %q", ours.contentType, theirs.contentType))
	}
	for _, entry := range slices.Sorted(maps.Keys(theirs.shape)) {
		if !ours.shape[entry] && !matches(entry, omissions) {
			problems = append(problems, "lacks "+entry)
		}
	}
	for _, entry := range slices.Sorted(maps.Keys(ours.shape)) {
		if !theirs.shape[entry] && !matches(entry, additions) {
			problems = append(problems, "adds "+entry)
		}
	}
	return problems
}

func matches(entry string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(entry, part) })
}

func (s *server) ask(ctx context.Context, r request) (reply, error) {
	method, path, _ := strings.Cut(r.route, " ")
	req, err := http.NewRequestWithContext(ctx, method, "http://"+s.Address+path, strings.NewReader(r.body))
	if err != nil {
		return reply{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	name, value, ok := strings.Cut(r.header, ": ")
	if name == "Host" {
		req.Host = value
	} else if ok {
		req.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	got := reply{status: response.StatusCode, shape: map[string]bool{}, body: string(body)}
	got.contentType, _, _ = strings.Cut(response.Header.Get("Content-Type"), ";")
	event := ""
	for line := range strings.Lines(got.body) {
		line = strings.TrimSpace(strings.TrimPrefix(line, "data: "))
		var value any
		if name, ok := strings.CutPrefix(line, "event: "); ok {
			event = name + ":"
		} else if json.Unmarshal([]byte(line), &value) == nil {
			addShape(got.shape, event, value)
		} else if line != "" && got.status < 400 {
			got.shape["the text "+line] = true
		}
	}
	return got, err
}

// addShape leaves out nulls, which clients read as they do a missing field.
func addShape(shape map[string]bool, path string, value any) {
	kind := fmt.Sprintf("%T", value)
	switch value := value.(type) {
	case nil:
		return
	case map[string]any:
		kind = "object"
		for key, item := range value {
			addShape(shape, path+"."+key, item)
		}
	case []any:
		kind = "list"
		for _, item := range value {
			addShape(shape, path+"[]", item)
		}
	}
	shape[path+" "+kind] = true
}
