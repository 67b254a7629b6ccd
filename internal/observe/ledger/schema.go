package ledger

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// migrations[n] turns version n of the file into version n+1. Never edit one
// that has been released: add another, and a sample of it to testdata. A reader
// does not migrate, so it skips the columns that an older file lacks.
var migrations = []string{`
CREATE TABLE requests (
	seq INTEGER PRIMARY KEY,
	id TEXT, model TEXT, route TEXT, setup TEXT, start_ns INTEGER,
	total_ns INTEGER, queue_ns INTEGER, load_ns INTEGER, restore_ns INTEGER,
	prompt_ns INTEGER, answer_ns INTEGER, recovery_ns INTEGER, first_token_ns INTEGER,
	normal_prompt_ns INTEGER, normal_answer_ns INTEGER,
	prompt_tokens INTEGER, cached_tokens INTEGER, cut_tokens INTEGER, answer_tokens INTEGER,
	concurrency REAL, shared_ns INTEGER, shared_tokens INTEGER, speculative INTEGER,
	reread_tokens INTEGER, miss TEXT, diverged_at INTEGER, diverged_in TEXT,
	load_reason TEXT, retries INTEGER, notes TEXT, outcome TEXT, probe INTEGER, other_tokens INTEGER
);
CREATE INDEX requests_id ON requests (id);
CREATE TABLE events (
	seq INTEGER PRIMARY KEY,
	kind TEXT, model TEXT, at_ns INTEGER, duration_ns INTEGER, reason TEXT, detail TEXT,
	layers INTEGER, gpu_layers INTEGER, gpu_expected INTEGER, window_tokens INTEGER, threads INTEGER
);`, `
ALTER TABLE requests ADD COLUMN asked_model TEXT DEFAULT '';
ALTER TABLE requests ADD COLUMN paused_ns INTEGER DEFAULT 0;
ALTER TABLE requests ADD COLUMN pause_reason TEXT DEFAULT '';
ALTER TABLE requests ADD COLUMN queue_reason TEXT DEFAULT '';
ALTER TABLE requests ADD COLUMN prompt_shared INTEGER DEFAULT 0;
ALTER TABLE events ADD COLUMN gpu_share REAL DEFAULT 0;`,
}

// table maps the fields of a T to columns.
type table[T any] struct {
	name string
	// fields returns a pointer to each stored field of v, by its column.
	fields func(v *T) map[string]any
}

var requests = table[timing.Record]{"requests", func(r *timing.Record) map[string]any {
	return map[string]any{
		"id": &r.ID, "model": &r.Model, "route": &r.Route, "setup": &r.Setup, "start_ns": (*unixNanos)(&r.Start),
		"total_ns": &r.Total, "queue_ns": &r.Queue, "load_ns": &r.Load, "restore_ns": &r.Restore,
		"prompt_ns": &r.Prompt, "answer_ns": &r.Answer, "recovery_ns": &r.Recovery, "first_token_ns": &r.FirstToken,
		"normal_prompt_ns": &r.NormalPrompt, "normal_answer_ns": &r.NormalAnswer,
		"prompt_tokens": &r.PromptTokens, "cached_tokens": &r.CachedTokens, "cut_tokens": &r.CutTokens, "answer_tokens": &r.AnswerTokens,
		"concurrency": &r.Concurrency, "shared_ns": &r.Shared, "shared_tokens": &r.SharedTokens, "speculative": &r.Speculative,
		"reread_tokens": &r.RereadTokens, "miss": &r.Miss, "diverged_at": &r.DivergedAt, "diverged_in": &r.DivergedIn,
		"load_reason": &r.LoadReason, "retries": &r.Retries, "notes": (*list)(&r.Notes), "outcome": &r.Outcome, "probe": &r.Probe,
		"other_tokens": &r.OtherTokens, "asked_model": &r.AskedModel, "prompt_shared": &r.PromptShared,
		"paused_ns": &r.Paused, "pause_reason": &r.PauseReason, "queue_reason": &r.QueueReason,
	}
}}

var events = table[timing.Event]{"events", func(e *timing.Event) map[string]any {
	return map[string]any{
		"kind": &e.Kind, "model": &e.Model, "at_ns": (*unixNanos)(&e.At), "duration_ns": &e.Duration, "reason": &e.Reason, "detail": &e.Detail,
		"layers": &e.Layers, "gpu_layers": &e.GPULayers, "gpu_expected": &e.GPUExpected, "window_tokens": &e.Window, "threads": &e.Threads,
		"gpu_share": &e.GPUShare,
	}
}}

// pointers lists the fields of v in the order of columns. A column that is not
// a field gets a pointer to nowhere.
func (t table[T]) pointers(v *T, columns []string) []any {
	fields := t.fields(v)
	pointers := make([]any, len(columns))
	for i, column := range columns {
		pointers[i] = fields[column]
		if pointers[i] == nil {
			pointers[i] = new(any)
		}
	}
	return pointers
}

func (t table[T]) insertion(columns []string) string {
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES (?%s)", t.name, strings.Join(columns, ","), strings.Repeat(",?", len(columns)-1))
}

// unixNanos is stored as nanoseconds since 1970, and the zero time as 0.
type unixNanos time.Time

func (t *unixNanos) Value() (driver.Value, error) {
	if time.Time(*t).IsZero() {
		return int64(0), nil
	}
	return time.Time(*t).UnixNano(), nil
}

func (t *unixNanos) Scan(stored any) error {
	nanoseconds, ok := stored.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", stored)
	}
	if nanoseconds != 0 {
		*t = unixNanos(time.Unix(0, nanoseconds))
	}
	return nil
}

// list is stored as a JSON array.
type list []string

func (l *list) Value() (driver.Value, error) {
	text, err := json.Marshal(append([]string{}, *l...))
	return string(text), err
}

func (l *list) Scan(stored any) error {
	text, _ := stored.(string)
	if text == "[]" {
		return nil
	}
	return json.Unmarshal([]byte(text), (*[]string)(l))
}
