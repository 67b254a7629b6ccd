package httpio

import "testing"

func TestOneOfManyThatGrowTogetherFits(t *testing.T) {
	var budget Budget
	growing := map[*reservation]bool{}
	for range 40 {
		growing[&reservation{budget: &budget}] = true
	}
	for size := int64(0); size <= copies*MaxBody; size += 1 << 20 {
		for s := range growing {
			if s.resize(size) != nil {
				delete(growing, s)
			}
		}
	}
	if len(growing) != 1 || budget.used != copies*MaxBody {
		t.Errorf("%d are left, and hold %d bytes", len(growing), budget.used)
	}
}
