package ledger

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// ErrNewer is the refusal of a file that a later release wrote.
var ErrNewer = errors.New("a newer evenpace wrote it: upgrade, or move the file away to start a new history")

// Path is where a home keeps its ledger.
func Path(home string) string { return filepath.Join(home, "ledger.db") }

// file is an open ledger. Several processes may have the same one open.
type file struct {
	db       *sql.DB
	identity os.FileInfo
}

func connect(path, options string) (*file, error) {
	identity, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(absolute), "/"),
		RawQuery: "_pragma=busy_timeout(1000)&_pragma=cache_size(-256)&" + options,
	}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return &file{db, identity}, nil
}

// openForWriting creates the file or brings it to the current version.
func openForWriting(path string) (*file, error) {
	if _, err := os.Stat(path); err != nil {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
		// SQLite would make it readable by everyone.
		if empty, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			empty.Close()
		} else if !os.IsExist(err) {
			return nil, err
		}
	}
	f, err := connect(path, "_txlock=immediate&_pragma=synchronous(normal)&_pragma=journal_size_limit(1048576)&_pragma=wal_autocheckpoint(250)")
	if err != nil {
		return nil, err
	}
	if err = f.transact(migrate); err == nil {
		_, err = f.db.Exec("PRAGMA journal_mode = wal")
	}
	if err != nil {
		f.db.Close()
		return nil, err
	}
	return f, nil
}

type querier interface {
	Query(query string, args ...any) (*sql.Rows, error)
	QueryRow(query string, args ...any) *sql.Row
}

func version(db querier) (int, error) {
	var version int
	if err := db.QueryRow("PRAGMA user_version").Scan(&version); err != nil {
		return 0, err
	}
	if version < 0 || version > len(migrations) {
		return 0, fmt.Errorf("it has version %d, and this release reads up to %d: %w", version, len(migrations), ErrNewer)
	}
	return version, nil
}

func migrate(tx *sql.Tx) error {
	from, err := version(tx)
	for ; err == nil && from < len(migrations); from++ {
		_, err = tx.Exec(fmt.Sprintf("%s PRAGMA user_version = %d", migrations[from], from+1))
	}
	return err
}

func (f *file) transact(work func(*sql.Tx) error) error {
	tx, err := f.db.Begin()
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		_ = tx.Rollback() // SQLite has often done so already
		return err
	}
	return tx.Commit()
}

// isAt reports whether path is still this file. Users delete it to clear their history.
func (f *file) isAt(path string) bool {
	current, err := os.Stat(path)
	return err == nil && os.SameFile(f.identity, current)
}

func (t table[T]) insert(tx *sql.Tx, values []T) error {
	if len(values) == 0 {
		return nil
	}
	columns := slices.Sorted(maps.Keys(t.fields(&values[0])))
	statement, err := tx.Prepare(t.insertion(columns))
	if err != nil {
		return err
	}
	defer statement.Close()
	for i := range values {
		if _, err := statement.Exec(t.pointers(&values[i], columns)...); err != nil {
			return err
		}
	}
	return nil
}

// last returns the last rows that meet a condition, oldest first.
func (t table[T]) last(db querier, limit int, condition string, args ...any) ([]T, error) {
	rows, err := db.Query(fmt.Sprintf("SELECT * FROM %s WHERE %s ORDER BY seq DESC LIMIT %d", t.name, condition, limit), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	var values []T
	var value, zero T
	pointers := t.pointers(&value, columns)
	for rows.Next() {
		value = zero
		if err := rows.Scan(pointers...); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	slices.Reverse(values)
	return values, rows.Err()
}

// lastOfBoth returns the last records and events, in the order that they were written.
func lastOfBoth(db querier, limit int) (records []timing.Record, happened []timing.Event, err error) {
	records, err = requests.last(db, limit, "true")
	if err == nil {
		happened, err = events.last(db, limit, "true")
	}
	return records, happened, err
}

func forgetBefore(tx *sql.Tx, cutoff time.Time) error {
	_, err := tx.Exec("DELETE FROM requests WHERE start_ns < ?1; DELETE FROM events WHERE at_ns < ?1", cutoff.UnixNano())
	return err
}

// shrinkTo drops the oldest tenth of both tables until their pages fit. Freed
// pages are used again, so the file stops growing.
func shrinkTo(tx *sql.Tx, limit int64) error {
	for dropped := int64(1); dropped > 0; {
		var used int64
		err := tx.QueryRow(`SELECT (page_count - freelist_count) * page_size
			FROM pragma_page_count, pragma_freelist_count, pragma_page_size`).Scan(&used)
		if err != nil || used <= limit {
			return err
		}
		dropped = 0
		for _, name := range []string{requests.name, events.name} {
			result, err := tx.Exec(fmt.Sprintf("DELETE FROM %[1]s WHERE seq < (SELECT min(seq) + count(*)/10 FROM %[1]s)", name))
			if err != nil {
				return err
			}
			n, _ := result.RowsAffected() // SQLite always knows
			dropped += n
		}
	}
	return nil
}

func damaged(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && slices.Contains([]int{codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB}, failure.Code()&0xff)
}

// setAside keeps a damaged file, in place of the last one, for whoever wants to recover it.
func setAside(path string) error {
	for _, companion := range []string{"-wal", "-shm"} {
		_ = os.Rename(path+companion, path+".damaged"+companion) // seldom there
	}
	return os.Rename(path, path+".damaged")
}
