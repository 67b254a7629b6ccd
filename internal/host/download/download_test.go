package download

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const testRange = 10_000

func randomContent(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

var content = randomContent(10*testRange + 123)

func serveContent(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func testClient() *Client {
	c := New()
	c.RetryDelay = time.Millisecond
	c.RangeSize = testRange
	return c
}

func fileAt(t *testing.T, address string) File {
	return File{URL: address, Size: int64(len(content)), Sum: fmt.Sprintf("%x", sha256.Sum256(content)), Path: filepath.Join(t.TempDir(), "file")}
}

func wantFetched(t *testing.T, c *Client, from Origin, f File) {
	t.Helper()
	digest, err := c.Fetch(t.Context(), from, f)
	got, _ := os.ReadFile(f.Path)
	if err != nil || digest != "sha256:"+f.Sum || !bytes.Equal(got, content) {
		t.Fatalf("got %d bytes, %q, %v", len(got), digest, err)
	}
}

func rangeOf(r *http.Request) (start, end int) {
	end = len(content) - 1
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &start, &end)
	return start, end + 1
}

// cutWriter passes on so many bytes of a response, and then calls stop.
type cutWriter struct {
	http.ResponseWriter
	left int
	stop func()
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.left -= n
	if n < len(p) {
		w.ResponseWriter.(http.Flusher).Flush()
		w.stop()
		return n, http.ErrAbortHandler
	}
	return n, err
}

func TestRangesAreBoundedAndFetchedAtOnce(t *testing.T) {
	var requests, sent atomic.Int64
	others := make(chan struct{})
	f := fileAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		start, end := rangeOf(r)
		sent.Add(int64(end - start))
		if end-start > testRange {
			t.Errorf("asked for %q", r.Header.Get("Range"))
		}
		if requests.Add(1) == rangesAtOnce {
			close(others)
		}
		if start > 0 {
			serveContent(w, r)
			return
		}
		// The first range ends only once the others have been asked for.
		w.Header().Set("Content-Range", fmt.Sprintf("bytes 0-%d/%d", end-1, len(content)))
		w.WriteHeader(http.StatusPartialContent)
		w.(http.Flusher).Flush()
		<-others
		_, _ = w.Write(content[:end])
	}))
	var progress []int64
	f.Progress = func(done int64) { progress = append(progress, done) }
	wantFetched(t, testClient(), Origin{}, f)
	if sent.Load() != f.Size || !slices.IsSorted(progress) || slices.Max(progress) != f.Size {
		t.Errorf("%d bytes were sent, and progress was %v", sent.Load(), progress)
	}
}

func TestAnInterruptionLeavesTheStartOfTheFile(t *testing.T) {
	const stuckAt = 2*testRange + 500
	var resumed atomic.Bool
	var sent atomic.Int64
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		start, end := rangeOf(r)
		if r.URL.Path == "/again" {
			resumed.Store(true)
			sent.Add(int64(end - start))
		} else if start == 2*testRange {
			w = &cutWriter{w, stuckAt - start, func() { <-r.Context().Done() }}
		}
		serveContent(w, r)
	})
	f := fileAt(t, address)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.Progress = func(int64) {
		// This is what a kill at this moment would leave.
		got, _ := os.ReadFile(f.Path)
		if !bytes.HasPrefix(content, got) {
			t.Errorf("the %d bytes on disk are not the file's start", len(got))
		}
		if len(got) == stuckAt {
			cancel()
		}
	}
	if _, err := testClient().Fetch(ctx, Origin{}, f); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	f.URL = address + "/again"
	wantFetched(t, testClient(), Origin{}, f)
	if !resumed.Load() || sent.Load() != f.Size-stuckAt {
		t.Errorf("resuming took %d bytes, want %d", sent.Load(), f.Size-stuckAt)
	}
}

func TestUnreliableServers(t *testing.T) {
	for seed := range uint64(30) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(seed, 0))
		failures := 0
		f := fileAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			fault := random.IntN(8)
			cut := 1 + random.IntN(testRange)
			if fault == 0 {
				failures++
			}
			mayFail := failures < attempts-1
			mu.Unlock()
			switch {
			case fault == 0 && mayFail:
				w.WriteHeader(http.StatusServiceUnavailable)
			case fault == 1 && seed%3 == 0:
				_, _ = w.Write(content)
			case fault > 4:
				serveContent(&cutWriter{w, cut, func() {}}, r)
			default:
				serveContent(w, r)
			}
		}))
		wantFetched(t, testClient(), Origin{}, f)
	}
}

func TestAServerWithoutRanges(t *testing.T) {
	var requests atomic.Int64
	f := fileAt(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write(content)
	}))
	if err := testClient().FetchStart(t.Context(), Origin{}, f, 300); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(f.Path); !bytes.Equal(got, content[:300]) {
		t.Errorf("the start has %d bytes", len(got))
	}
	wantFetched(t, testClient(), Origin{}, f)
	if requests.Load() != 2 {
		t.Errorf("%d requests", requests.Load())
	}
}

func TestADamagedRangeIsFound(t *testing.T) {
	damaged := slices.Clone(content)
	damaged[5*testRange]++
	f := fileAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(damaged))
	}))
	_, err := testClient().Fetch(t.Context(), Origin{}, f)
	if _, statErr := os.Stat(f.Path); !errors.Is(err, ErrChecksum) || statErr == nil {
		t.Errorf("got %v, and the file: %v", err, statErr)
	}
}

func TestRangesGoStraightToStorageWhileItsAddressHolds(t *testing.T) {
	for _, signedPerRange := range []bool{false, true} {
		storage := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" {
				t.Error("the token reached another port")
			}
			if signedPerRange && r.FormValue("for") != r.Header.Get("Range") {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			serveContent(w, r)
		})
		var asked atomic.Int64
		origin := serve(t, func(w http.ResponseWriter, r *http.Request) {
			asked.Add(1)
			if r.Header.Get("Authorization") != "Bearer x" {
				t.Error("the origin got no token")
			}
			http.Redirect(w, r, storage+"?for="+r.Header.Get("Range"), http.StatusFound)
		})
		wantFetched(t, testClient(), Origin{Header: http.Header{"Authorization": {"Bearer x"}}}, fileAt(t, origin))
		if !signedPerRange && asked.Load() != 1 {
			t.Errorf("the origin was asked %d times", asked.Load())
		}
	}
}

func TestMemoryDoesNotGrowWithTheFile(t *testing.T) {
	large := make([]byte, 64<<20)
	f := File{Size: int64(len(large)), Path: filepath.Join(t.TempDir(), "file")}
	f.URL = serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(large))
	})
	c := testClient()
	c.RangeSize = 1 << 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := c.Fetch(t.Context(), Origin{}, f)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > uint64(f.Size/2) {
		t.Errorf("allocated %d bytes: %v", allocated, err)
	}
}

func TestNoRedirectLeavesHTTPS(t *testing.T) {
	plain := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	var asked atomic.Int64
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		if start, _ := rangeOf(r); r.URL.Path == "/later" && start == 0 {
			serveContent(w, r)
			return
		}
		http.Redirect(w, r, plain+"?signature=secret", http.StatusFound)
	}))
	defer secure.Close()
	c := testClient()
	c.Transport = secure.Client().Transport
	wantRefusal := func(err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "from HTTPS to plain HTTP") || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
	_, _, err := c.Document(t.Context(), Origin{}, secure.URL)
	wantRefusal(err)
	if asked.Load() != 1 {
		t.Errorf("tried %d times", asked.Load())
	}
	viaSecure := serve(t, http.RedirectHandler(secure.URL, http.StatusFound).ServeHTTP)
	for _, address := range []string{secure.URL, secure.URL + "/later", viaSecure} {
		_, err = c.Fetch(t.Context(), Origin{}, fileAt(t, address))
		wantRefusal(err)
	}
}

func TestRequestedWait(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		rateLimit, retryAfter string
		seconds               time.Duration
	}{
		{`"api";r=0;t=55`, "", 56},
		{`"api"; t=55; r=0`, "3", 56},
		{`"api";r=40;t=55`, "", 0},
		{`"api";r=40;t=250, "resolvers";r=0;t=7`, "", 8},
		{"", "120", 120},
		{"", "Thu, 01 Jan 2026 00:01:30 GMT", 90},
		{"", "Wed, 31 Dec 2025 00:00:00 GMT", 0},
		{"nonsense", "-5", 0},
	} {
		header := http.Header{"Ratelimit": {test.rateLimit}, "Retry-After": {test.retryAfter}}
		if got := requestedWait(header, now); got != test.seconds*time.Second {
			t.Errorf("%v: got %s", test, got)
		}
	}
}

func TestARateLimitIsWaitedOutAloud(t *testing.T) {
	var liftsAt atomic.Pointer[time.Time]
	f := fileAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		start, _ := rangeOf(r)
		if start >= 3*testRange {
			liftsAt.CompareAndSwap(nil, new(time.Now().Add(900*time.Millisecond)))
			if time.Now().Before(*liftsAt.Load()) {
				w.Header().Set("RateLimit", `"resolvers";r=0;t=0`)
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
		}
		serveContent(w, r)
	}))
	var said []string
	wantFetched(t, testClient(), Origin{Say: func(status string) { said = append(said, status) }}, f)
	if len(said) != 1 || !strings.HasPrefix(said[0], "waiting 1s, as 127.0.0.1") {
		t.Errorf("said %q", said)
	}
}

func TestALongWaitIsLeftToTheUser(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("RateLimit", `"api";r=0;t=`+r.FormValue("t"))
		w.WriteHeader(http.StatusTooManyRequests)
	})
	_, _, err := testClient().Document(t.Context(), Origin{}, address+"?t=3599")
	if _, ok := errors.AsType[*UnreachableError](err); !ok || !strings.Contains(err.Error(), "try again in 1h0m0s") {
		t.Errorf("got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, _, err = testClient().Document(ctx, Origin{Say: func(string) { cancel() }}, address+"?t=300")
	if !errors.Is(err, context.Canceled) {
		t.Errorf("the hub's five minutes were not waited for: %v", err)
	}
}
