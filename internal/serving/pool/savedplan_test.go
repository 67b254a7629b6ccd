package pool

import (
	"testing"
	"time"
)

func TestTheFirstPlanFormatOpens(t *testing.T) {
	if s := readSavedPlan("testdata/v1", "sample"); s.recent.Window != 16384 || s.history.Speeds.TokenTime(0) != 20*time.Millisecond {
		t.Errorf("%+v", s)
	}
}
