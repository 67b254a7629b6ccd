package logread

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
	"github.com/evenpace/evenpace/internal/profile/results"
)

// profileRun reads the events that "evenpace profile" writes.
type profileRun struct {
	records  sample[timing.Record]
	seen     map[string]bool // of the first records, for a part that was pasted twice
	begun    []byte          // the first lines of an event
	begunAt  int
	previous timing.Record
	found    bool
	err      error
}

// outerObject ends at the start of an object that is not the value of a key,
// which is where a line break was lost.
var outerObject = regexp.MustCompile(`(?:[^:\s\[,]|\]:)\s*\{"`)

// take reports whether a line held events. Those hold answers, which must not
// be searched for phrases.
func (p *profileRun) take(l line) bool {
	const longestEvent = 4 << 20
	if len(p.begun) == 0 && bytes.IndexByte(l.text, '{') < 0 {
		return false
	}
	text := l.raw
	number := l.number
	if inner, wrapped := bytes.CutPrefix(l.text, []byte(`{"log":"`)); wrapped {
		text = inner
	}
	if len(p.begun) > 0 {
		p.begun = append(p.begun, text...)
		text = p.begun
		number = p.begunAt
		p.begun = p.begun[:0]
	}
	// A console breaks an event into lines, at its width or after a space.
	if (l.unfinished || bytes.HasSuffix(text, []byte(" "))) && len(text) < longestEvent && bytes.Contains(text[:min(len(text), maxPrefix)], []byte(`{"`)) {
		p.begun = append(p.begun[:0], text...)
		p.begunAt = number
		return false
	}
	return p.readAll(text, number)
}

func (p *profileRun) readAll(text []byte, number int) bool {
	if !bytes.Contains(text, []byte(`"event"`)) {
		return false
	}
	taken := false
	start := 0
	for _, gap := range outerObject.FindAllIndex(text, -1) {
		end := gap[1] - len(`{"`)
		taken = p.read(text[start:end], number) || taken
		start = end
	}
	return p.read(text[start:], number) || taken
}

func (p *profileRun) read(text []byte, number int) bool {
	file, err := results.Read(bytes.NewReader(text))
	if err != nil {
		if !errors.Is(err, results.ErrNoEvents) {
			p.err = err
		}
		return false
	}
	p.found = true
	for _, r := range file.History().Records {
		key := r.ID + r.Start.String()
		if p.seen[key] {
			continue
		}
		if p.seen == nil {
			p.seen = map[string]bool{}
		}
		if len(p.seen) < maxKept {
			p.seen[key] = true
		}
		r.ID = safeName([]byte(r.ID))
		r.Model = safeName([]byte(r.Model))
		r.Start = r.Start.UTC()
		r.Logged.Line = number
		if !dated(r.Start) || !dated(r.Start.Add(r.Total)) {
			r.Start = time.Time{}
		}
		r.Logged.Text = fmt.Sprintf("%s: %d prompt tokens, first token after %.2f s, %d tokens in %.2f s",
			r.ID, r.PromptTokens, r.FirstToken.Seconds(), r.AnswerTokens, r.Answer.Seconds())
		if strings.HasPrefix(r.ID, "reuse-") && readAgain(p.previous, r) {
			r.RereadTokens = r.PromptTokens - r.CachedTokens
			r.Miss = timing.MissUnused
		}
		p.previous = r
		p.records.add(&r, maxKept)
	}
	return true
}

// readAgain reports whether a prompt took about as long the second time as the first.
func readAgain(cold, reused timing.Record) bool {
	const measurable = 200 * time.Millisecond
	return cold.PromptTokens == reused.PromptTokens && reused.CachedTokens < reused.PromptTokens/2 &&
		cold.Prompt >= measurable && reused.Prompt >= cold.Prompt*3/4
}

func (p *profileRun) histories() ([]timing.History, error) {
	p.readAll(p.begun, p.begunAt) // the last line may have seemed to run on
	if !p.found {
		return nil, p.err
	}
	requests := int(p.records.seen)
	records := p.records.values(func(r *timing.Record) *timing.Weight { return &r.Logged.Weight })
	return []timing.History{{Server: timing.Endpoint, Records: records, Requests: requests}}, p.err
}
