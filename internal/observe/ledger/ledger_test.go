package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func request(id any) timing.Record {
	return timing.Record{ID: fmt.Sprint(id), Model: "tiny", Start: time.Now(), Total: time.Second, Outcome: timing.Completed}
}

func write(t *testing.T, config Config, records ...timing.Record) {
	t.Helper()
	l := Open(config)
	for _, r := range records {
		l.Record(r)
	}
	must(t, l.Close())
}

func stored(t *testing.T, home string) string {
	t.Helper()
	history, err := Read(home, 1e6)
	must(t, err)
	var ids []string
	for _, r := range history.Records {
		ids = append(ids, r.ID)
	}
	return strings.Join(ids, " ")
}

// filled gives every field of a T but Logged a value of its own.
func filled[T any]() T {
	var v T
	for field, value := range reflect.ValueOf(&v).Elem().Fields() {
		n := int64(field.Index[0] + 1)
		switch {
		case field.Name == "Logged":
		case value.CanInt():
			value.SetInt(n)
		case value.CanFloat():
			value.SetFloat(float64(n) + 0.5)
		case value.Kind() == reflect.Bool:
			value.SetBool(true)
		case value.Kind() == reflect.String:
			value.SetString(field.Name)
		case value.Kind() == reflect.Slice:
			value.Set(reflect.ValueOf([]string{"a", "b, c"}))
		default:
			value.Set(reflect.ValueOf(time.Now()))
		}
	}
	return v
}

func TestEveryFieldSurvivesARestart(t *testing.T) {
	home := filepath.Join(t.TempDir(), "new 100% #home é")
	want := timing.History{
		Server:  timing.Evenpace,
		Records: []timing.Record{filled[timing.Record](), request("bare")},
		Events:  []timing.Event{filled[timing.Event]()},
	}
	l := Open(Config{Home: home})
	l.Record(want.Records[1])
	l.Record(want.Records[0])
	l.Event(want.Events[0])
	must(t, l.Close())

	l = Open(Config{Home: home})
	must(t, l.Close())
	read, err := Read(home, 10)
	must(t, err)
	if diff := cmp.Diff(want, read) + cmp.Diff(want, l.History()); diff != "" {
		t.Error(diff)
	}
}

func TestEveryReleasedVersionOpens(t *testing.T) {
	for v := 1; v <= len(migrations); v++ {
		sample, err := os.ReadFile(fmt.Sprintf("testdata/v%d.db", v))
		must(t, err)
		home := t.TempDir()
		must(t, os.WriteFile(Path(home), sample, 0o600))
		r, history, err := Find(home, "sample")
		must(t, err)
		if r.Prompt != 1500*time.Millisecond || r.RereadTokens != 1480 || r.Miss != timing.MissDiverged || history.Events[0].Kind != timing.Loaded {
			t.Errorf("version %d: %+v", v, history)
		}
		write(t, Config{Home: home, MaxAge: 100 * 365 * 24 * time.Hour}, request("new"))
		if got := stored(t, home); got != "sample new" {
			t.Errorf("version %d: %q", v, got)
		}
	}
}

func TestFind(t *testing.T) {
	home := t.TempDir()
	if _, _, err := Find(home, Latest); !errors.Is(err, ErrNotFound) {
		t.Errorf("in an empty home: %v", err)
	}
	old := request("old")
	slow := request("slow")
	probe := request("probe")
	slow.Start = slow.Start.Add(-time.Hour)
	slow.Total = time.Minute
	probe.Probe = true
	probe.Total = time.Hour
	write(t, Config{Home: home}, old)
	l := Open(Config{Home: home})
	for i := range Recent {
		l.Record(request(i))
	}
	l.Record(slow)
	l.Record(request("last"))
	l.Record(probe)
	check := func(find func(string) (timing.Record, timing.History, error)) {
		t.Helper()
		for id, want := range map[string]string{Latest: "last", Slowest: "slow", "probe": "probe", "old": "old", "unknown": ""} {
			if r, _, err := find(id); r.ID != want || errors.Is(err, ErrNotFound) != (want == "") {
				t.Errorf("%s found %q, %v", id, r.ID, err)
			}
		}
	}
	check(l.Find)
	must(t, l.Close())
	check(func(id string) (timing.Record, timing.History, error) { return Find(home, id) })
}

func TestLockedFileLosesNothingUntilMemoryIsFull(t *testing.T) {
	home := t.TempDir()
	l := Open(Config{Home: home})
	defer l.Close()
	other, err := openForWriting(Path(home))
	must(t, err)
	defer other.db.Close()
	lock, err := other.db.Begin()
	must(t, err)

	for i := range Recent + 5 {
		l.Record(request(i))
	}
	eventually(t, "the lock is noticed", func() bool { _, err := l.Trouble(); return err != nil })
	_, _, err = l.Find("100")
	must(t, err)
	must(t, lock.Rollback())
	eventually(t, "writing resumes", func() bool { _, err := l.Trouble(); return err == nil })
	must(t, l.Close())
	lost, _ := l.Trouble()
	if kept := len(strings.Fields(stored(t, home))); kept < Recent || kept+lost != Recent+5 {
		t.Errorf("kept %d and lost %d", kept, lost)
	}
}

func TestFullDiskKeepsHistoryInMemory(t *testing.T) {
	l := &Ledger{config: Config{Home: t.TempDir(), Log: silent, MaxAge: time.Hour, MaxBytes: 1 << 30}}
	defer l.closeFile()
	l.flush()
	_, err := l.file.db.Exec("PRAGMA max_page_count = 1") // SQLite now answers as on a full disk
	must(t, err)
	for i := range 500 {
		l.Record(request(i))
	}
	l.flush()
	if _, err := l.Trouble(); err == nil || !strings.Contains(err.Error(), "full") || len(l.History().Records) != 500 {
		t.Fatalf("trouble: %v", err)
	}
	l.flush() // a new connection has room again
	if kept := len(strings.Fields(stored(t, l.config.Home))); kept != 500 {
		t.Errorf("kept %d", kept)
	}
}

func TestDamagedFileIsSetAside(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"not a database": func([]byte) []byte { return bytes.Repeat([]byte("junk"), 500) },
		"cut short":      func(b []byte) []byte { return b[:5000] },
		"pages garbled":  func(b []byte) []byte { return append(b[:4096], bytes.Repeat([]byte{0xff}, len(b)-4096)...) },
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			write(t, Config{Home: home}, request("before"))
			content, err := os.ReadFile(Path(home))
			must(t, err)
			must(t, os.WriteFile(Path(home), damage(content), 0o600))
			if _, err := Read(home, 10); err == nil || !strings.Contains(err.Error(), "is damaged") {
				t.Errorf("reading: %v", err)
			}
			write(t, Config{Home: home}, request("after"))
			if _, err := os.Stat(Path(home) + ".damaged"); err != nil || stored(t, home) != "after" {
				t.Errorf("stored %q; the old file: %v", stored(t, home), err)
			}
		})
	}
}

func TestNewerFileIsLeftAlone(t *testing.T) {
	home := t.TempDir()
	f, err := openForWriting(Path(home))
	must(t, err)
	_, err = f.db.Exec("PRAGMA user_version = 99")
	must(t, errors.Join(err, f.db.Close()))
	before, _ := os.ReadFile(Path(home))

	l := Open(Config{Home: home})
	l.Record(request("kept in memory"))
	_, _, err = l.Find(Latest)
	must(t, err)
	_, readErr := Read(home, 1)
	closeErr := l.Close()
	after, _ := os.ReadFile(Path(home))
	if !errors.Is(readErr, ErrNewer) || !errors.Is(closeErr, ErrNewer) || !bytes.Equal(before, after) {
		t.Errorf("reading: %v; writing: %v; unchanged: %t", readErr, closeErr, bytes.Equal(before, after))
	}
}

func TestDeletedFileIsMadeAgain(t *testing.T) {
	home := t.TempDir()
	l := Open(Config{Home: home})
	defer l.Close()
	l.Record(request("before"))
	eventually(t, "it is written", func() bool { return stored(t, home) == "before" })
	if err := os.Remove(Path(home)); err != nil {
		t.Skip("this system does not delete open files")
	}
	l.Record(request("after"))
	must(t, l.Close())
	if got := stored(t, home); got != "after" {
		t.Errorf("stored %q", got)
	}
}

func TestBoundedByAge(t *testing.T) {
	config := Config{Home: t.TempDir()}
	old := request("old")
	old.Start = old.Start.Add(-defaultMaxAge - time.Hour)
	write(t, config, old, request("young"))
	write(t, config)
	if got := stored(t, config.Home); got != "young" {
		t.Errorf("stored %q", got)
	}
}

func TestBoundedBySize(t *testing.T) {
	config := Config{Home: t.TempDir(), MaxBytes: 64 << 10}
	for batch := range 20 {
		var records []timing.Record
		for i := range 200 {
			records = append(records, request(batch*200+i))
		}
		write(t, config, records...)
	}
	info, err := os.Stat(Path(config.Home))
	must(t, err)
	ids := strings.Fields(stored(t, config.Home))
	if info.Size() > 2*config.MaxBytes || len(ids) < 200 || ids[len(ids)-1] != "3999" {
		t.Errorf("%d bytes hold %d requests", info.Size(), len(ids))
	}
}

func TestWritersShareAHome(t *testing.T) {
	home := t.TempDir()
	var writers sync.WaitGroup
	ledgers := make([]*Ledger, 3)
	for w := range ledgers {
		writers.Go(func() {
			ledgers[w] = Open(Config{Home: home})
			for i := range 300 {
				ledgers[w].Record(request(w*1000 + i))
			}
		})
	}
	writers.Wait()
	eventually(t, "all is written", func() bool { return len(strings.Fields(stored(t, home))) == 900 })
	for _, l := range ledgers {
		must(t, l.Close())
	}
}

func BenchmarkRecord(b *testing.B) {
	l := Open(Config{Home: b.TempDir()})
	r := request("id")
	defer l.Close()
	for b.Loop() {
		l.Record(r)
	}
}

// BenchmarkFlush is what a lone request costs, off its path.
func BenchmarkFlush(b *testing.B) {
	l := &Ledger{config: Config{Home: b.TempDir(), Log: silent, MaxAge: defaultMaxAge, MaxBytes: defaultMaxBytes}}
	defer l.closeFile()
	for b.Loop() {
		l.Record(request("id"))
		l.flush()
	}
}
