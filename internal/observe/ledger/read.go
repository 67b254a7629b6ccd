package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// Find takes these in place of an ID. Both choose among the last Recent
// requests, and never the watchdog's own.
const (
	Latest  = "latest"
	Slowest = "slowest"
)

// ErrNotFound is the answer of Find when the ledger has no such request.
var ErrNotFound = errors.New("no such request")

// Read returns the last limit requests and events of a home, whether or not a
// server is running. A home without a ledger has an empty history.
func Read(home string, limit int) (timing.History, error) {
	var records []timing.Record
	var happened []timing.Event
	err := withReadOnly(home, func(db querier) (err error) {
		records, happened, err = lastOfBoth(db, limit)
		return err
	})
	return inOrder(records, happened), err
}

// Find returns a request of a home, and a history that includes what went on around it.
func Find(home, id string) (timing.Record, timing.History, error) {
	if id == Latest || id == Slowest {
		history, err := Read(home, Recent)
		if err != nil {
			return timing.Record{}, history, err
		}
		return pick(history, id)
	}
	var records []timing.Record
	var happened []timing.Event
	err := withReadOnly(home, func(db querier) error {
		found, err := requests.last(db, 1, "id = ?", id)
		if err != nil || len(found) == 0 {
			return err
		}
		start := found[0].Start.UnixNano()
		end := found[0].Start.Add(found[0].Total).UnixNano()
		records, err = requests.last(db, Recent, "start_ns <= ? AND start_ns + total_ns >= ? AND id != ?", end, start, id)
		if err == nil {
			records = append(records, found[0])
			happened, err = events.last(db, Recent, "at_ns <= ?", end)
		}
		return err
	})
	if err != nil {
		return timing.Record{}, timing.History{}, err
	}
	return pick(inOrder(records, happened), id)
}

// withReadOnly calls read on the home's ledger, if it has one, and changes nothing in it.
func withReadOnly(home string, read func(querier) error) error {
	path := Path(home)
	f, err := connect(path, "mode=ro")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		defer f.db.Close()
		var stored int
		stored, err = version(f.db)
		if stored > 0 {
			err = read(f.db)
		}
	}
	switch {
	case damaged(err):
		return fmt.Errorf("%s is damaged; delete it to start a new history: %w", path, err)
	case err != nil:
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	return nil
}

// inOrder sorts by arrival what was written as it ended.
func inOrder(records []timing.Record, happened []timing.Event) timing.History {
	slices.SortStableFunc(records, func(a, b timing.Record) int { return a.Start.Compare(b.Start) })
	slices.SortStableFunc(happened, func(a, b timing.Event) int { return a.At.Compare(b.At) })
	return timing.History{Server: timing.Evenpace, Records: records, Events: happened}
}

func pick(history timing.History, id string) (timing.Record, timing.History, error) {
	order := func(a, b *timing.Record) int { return a.Start.Add(a.Total).Compare(b.Start.Add(b.Total)) }
	if id == Slowest {
		order = func(a, b *timing.Record) int { return cmp.Compare(a.Total, b.Total) }
	}
	var candidates []*timing.Record
	for i, r := range history.Records {
		if r.ID == id || !r.Probe && (id == Latest || id == Slowest) {
			candidates = append(candidates, &history.Records[i])
		}
	}
	switch {
	case len(candidates) > 0:
		return *slices.MaxFunc(candidates, order), history, nil
	case id == Latest || id == Slowest:
		return timing.Record{}, history, fmt.Errorf("%w: none has been recorded yet", ErrNotFound)
	}
	return timing.Record{}, history, fmt.Errorf(
		"%w: %q. An ID comes from a response's X-Request-Id header, and is known once that response has ended", ErrNotFound, id)
}
