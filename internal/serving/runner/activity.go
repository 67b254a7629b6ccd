package runner

import (
	"sync"
	"time"
)

// activity tells what else the engine was doing while an answer was generated,
// so that speeds can be compared like with like.
type activity struct {
	mu          sync.Mutex
	streams     int
	prefills    int // under way, with saves and restores, which hold answers up alike
	lastPrefill time.Time
}

// beginPrefill notes work that holds answers up, until end is called.
func (a *activity) beginPrefill() (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.prefills++
	return sync.OnceFunc(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.prefills--
		a.lastPrefill = time.Now()
	})
}

func (a *activity) addStreams(change int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.streams += change
}

func (a *activity) answering() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.streams > 0
}

// since returns how many answers are being generated, and whether the engine
// has done anything else since a time.
func (a *activity) since(then time.Time) (streams int, prefilled bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.streams, a.prefills > 0 || a.lastPrefill.After(then)
}
