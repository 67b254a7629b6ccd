package httpio

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

const (
	// MaxInFlight is the memory that all requests' bodies may take together. The
	// process may take twice this, since garbage is collected late.
	MaxInFlight = 448 << 20
	// headroom is the part of MaxInFlight that large requests leave for small ones.
	headroom = 48 << 20
	// SlowUpload is how long a body may be arriving before it has to make way.
	SlowUpload = 10 * time.Second
)

// Budget bounds the memory of the requests in flight. A request is charged for
// the bytes that have come, never for those that it announces, and none waits
// for room while it holds some. The zero value is ready to use.
type Budget struct {
	mu      sync.Mutex
	used    int64
	uploads map[*reservation]upload
}

// upload is a body that is still arriving.
type upload struct {
	began     time.Time
	interrupt func()
}

// reservation is what one request holds of a Budget.
type reservation struct {
	budget  *Budget
	held    int64
	evicted bool
}

type reservationKey struct{}

// Limit gives each request a reservation in the budget until it has been answered.
func (b *Budget) Limit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := &reservation{budget: b}
		defer s.release()
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), reservationKey{}, s)))
	})
}

var errOverBudget = &Failure{Status: http.StatusServiceUnavailable, Cause: &infer.Error{
	Kind: infer.Busy, RetryAfter: 2 * time.Second,
	Message: "the server holds too many large requests to take this one; send it again when others have been answered",
}}

// admitsLocked reports whether the reservation may grow to size. It has to leave as
// much free as it takes, up to headroom, so a smaller request always fits where
// a large one was the last to.
func (s *reservation) admitsLocked(size int64) bool {
	b := s.budget
	if s.evicted {
		return false
	}
	if size <= s.held || MaxInFlight-(b.used-s.held+size) >= min(size, headroom) {
		return true
	}
	// Slow uploads make way, so that this request finds room when it is sent again.
	for other, u := range b.uploads {
		if other != s && other.held > 0 && time.Since(u.began) > SlowUpload {
			other.evicted = true
			u.interrupt()
		}
	}
	return false
}

// check fails if size would not fit now. It takes nothing.
func (s *reservation) check(size int64) error {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	if !s.admitsLocked(size) {
		return errOverBudget
	}
	return nil
}

// resize makes the reservation hold size. If there is no room it gives up what it
// held in the same step, so that of many that compete, the last one fits.
func (s *reservation) resize(size int64) error {
	if size > MaxInFlight-headroom {
		return Refuse(http.StatusRequestEntityTooLarge, "the request body holds too many values for its size: send it in parts")
	}
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	if !s.admitsLocked(size) {
		s.holdLocked(0)
		return errOverBudget
	}
	s.holdLocked(size)
	return nil
}

func (s *reservation) holdLocked(size int64) {
	s.budget.used += size - s.held
	s.held = size
}

func (s *reservation) release() {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.holdLocked(0)
}

var errEvicted = errors.New("the upload had to make way")

// uploading runs read as an upload that other requests may evict when memory is
// short. Evicting calls interrupt, which must make read return, and the error
// is then errEvicted.
func (s *reservation) uploading(interrupt func(), read func() ([]byte, error)) ([]byte, error) {
	b := s.budget
	b.mu.Lock()
	if b.uploads == nil {
		b.uploads = map[*reservation]upload{}
	}
	b.uploads[s] = upload{time.Now(), interrupt}
	b.mu.Unlock()

	data, err := read()

	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.uploads, s)
	if s.evicted {
		return nil, errEvicted
	}
	return data, err
}
