package pool

import (
	"testing"
	"time"
)

func TestALargeWindowIsForgottenAfterBothTimeAndWork(t *testing.T) {
	for name, c := range map[string]struct {
		requests int
		every    time.Duration
		want     int
	}{
		"a burst of small requests": {50, time.Second, 131072},
		"a long break":              {2, time.Hour, 131072},
		"small work for a while":    {12, time.Minute, 16384},
	} {
		var recent recentWork
		now := time.Now()
		recent.add(70_000, now)
		for i := range c.requests {
			now = now.Add(c.every)
			recent.add(100+i%2*9000, now)
		}
		if recent.Window != c.want {
			t.Errorf("after %s: %+v", name, recent)
		}
	}
}
