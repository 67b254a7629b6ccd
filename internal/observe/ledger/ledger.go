// Package ledger keeps the history of requests and engine events in SQLite.
// Requests never wait for it: a locked, damaged or full file costs history at
// worst, and the recent past stays in memory meanwhile.
package ledger

import (
	"cmp"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// Recent is how many requests, and as many events, a Ledger holds in memory.
	Recent = 2048

	defaultMaxAge   = 30 * 24 * time.Hour
	defaultMaxBytes = 32 << 20
	batchPause      = 100 * time.Millisecond // lets a burst share a transaction
	retryPause      = time.Second
	expiryInterval  = time.Hour
	maxNameBytes    = 256
)

var silent = slog.New(slog.DiscardHandler)

// Config describes a Ledger. Only Home is required.
type Config struct {
	Home     string
	Log      *slog.Logger
	MaxAge   time.Duration
	MaxBytes int64
}

// Ledger is a timing.Sink that remembers.
type Ledger struct {
	config           Config
	wake, stop, done chan struct{}
	closing          sync.Once

	// Only the writer uses these.
	file    *file
	expired time.Time

	mu      sync.Mutex
	records tail[timing.Record]
	events  tail[timing.Event]
	err     error
}

// Open starts a Ledger. It cannot fail: trouble with the file is logged, shown
// by Trouble, and tried again.
func Open(config Config) *Ledger {
	config.Log = cmp.Or(config.Log, silent)
	config.MaxAge = cmp.Or(config.MaxAge, defaultMaxAge)
	config.MaxBytes = cmp.Or(config.MaxBytes, defaultMaxBytes)
	l := &Ledger{config: config, wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{})}
	l.withFile(func(tx *sql.Tx) error {
		records, happened, err := lastOfBoth(tx, Recent)
		l.records.load(records)
		l.events.load(happened)
		return err
	})
	go l.run()
	return l
}

// Close writes what is left and stops. It returns the error of that last write.
func (l *Ledger) Close() error {
	l.closing.Do(func() { close(l.stop) })
	<-l.done
	_, err := l.Trouble()
	return err
}

// Record notes a request. Find returns it from this moment on.
func (l *Ledger) Record(r timing.Record) {
	if len(r.Model) > maxNameBytes { // a refused request names what it likes
		r.Model = strings.ToValidUTF8(strings.Clone(r.Model[:maxNameBytes]), "")
	}
	l.note(func() { l.records.add(r) })
}

// Event notes what happened to an engine.
func (l *Ledger) Event(e timing.Event) { l.note(func() { l.events.add(e) }) }

func (l *Ledger) note(add func()) {
	l.mu.Lock()
	add()
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// History returns the Recent requests and events, from memory.
func (l *Ledger) History() timing.History {
	l.mu.Lock()
	records := l.records.last(Recent)
	happened := l.events.last(Recent)
	l.mu.Unlock()
	return inOrder(records, happened)
}

// Find is like the function Find, and also knows what is not written yet.
func (l *Ledger) Find(id string) (timing.Record, timing.History, error) {
	record, history, err := pick(l.History(), id)
	if err == nil || id == Latest || id == Slowest {
		return record, history, err
	}
	return Find(l.config.Home, id)
}

// Trouble returns how many records and events never reached the file, and why
// it cannot be written now, if so.
func (l *Ledger) Trouble() (lost int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records.lost + l.events.lost, l.err
}

func (l *Ledger) run() {
	defer close(l.done)
	for stopping := false; !stopping; {
		var retry <-chan time.Time
		wake := l.wake
		if _, err := l.Trouble(); err != nil {
			retry = time.After(retryPause)
			wake = nil
		}
		select {
		case <-wake:
		case <-retry:
		case <-l.stop:
			stopping = true
		}
		l.flush()
		select {
		case <-time.After(batchPause):
		case <-l.stop:
		}
	}
	l.closeFile()
}

func (l *Ledger) flush() {
	l.mu.Lock()
	records, recordsDone := l.records.unwritten()
	happened, eventsDone := l.events.unwritten()
	l.mu.Unlock()
	written := l.withFile(func(tx *sql.Tx) error {
		if err := requests.insert(tx, records); err != nil {
			return err
		}
		if err := events.insert(tx, happened); err != nil {
			return err
		}
		return shrinkTo(tx, l.config.MaxBytes)
	})
	if written {
		l.mu.Lock()
		recordsDone()
		eventsDone()
		l.mu.Unlock()
	}
}

// withFile does work in a transaction, and reports whether that succeeded. It
// replaces a damaged file, and logs when trouble begins and ends.
func (l *Ledger) withFile(work func(*sql.Tx) error) bool {
	path := Path(l.config.Home)
	log := l.config.Log
	err := l.attempt(path, work)
	if damaged(err) && setAside(path) == nil {
		log.Warn("the ledger was damaged; starting a new one", "kept", path+".damaged", "error", err)
		err = l.attempt(path, work)
	}
	if err != nil {
		err = fmt.Errorf("cannot write %s: %w", path, err)
	}
	l.mu.Lock()
	before := l.err
	l.err = err
	l.mu.Unlock()
	switch {
	case before == nil && err != nil:
		log.Warn("keeping history in memory only; requests are not affected", "error", err)
	case before != nil && err == nil:
		log.Info("the ledger is being written again")
	}
	return err == nil
}

func (l *Ledger) attempt(path string, work func(*sql.Tx) error) (err error) {
	if l.file == nil || !l.file.isAt(path) {
		l.closeFile()
		l.file, err = openForWriting(path)
		if err != nil {
			return err
		}
	}
	err = l.file.transact(func(tx *sql.Tx) error {
		if now := time.Now().Round(0); now.Sub(l.expired) > expiryInterval {
			l.expired = now
			if err := forgetBefore(tx, now.Add(-l.config.MaxAge)); err != nil {
				return err
			}
		}
		return work(tx)
	})
	if err != nil {
		l.closeFile()
	}
	return err
}

func (l *Ledger) closeFile() {
	if l.file != nil {
		l.file.db.Close()
		l.file = nil
	}
}
