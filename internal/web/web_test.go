package web

import (
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/evenpace/evenpace/internal/observe/diagnose"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.FixedZone("", 5*3600+1800))

func draw(t *testing.T, body string, data any) string {
	t.Helper()
	var page strings.Builder
	if err := New(body).Write(&page, Page{Title: "Report", Data: data}); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func TestTextStaysText(t *testing.T) {
	const markup = `"><script>alert(1)</script>`
	for name, data := range map[string]any{
		"plot":     Plot{Title: markup, Series: []Series{{Name: markup, Points: []Point{{1, 2, markup}}}}, Marks: []Mark{{X: 1, Name: markup}}},
		"bars":     Bars{Title: markup, Rows: []Bar{{Label: markup, Parts: []Part{{Name: markup, Value: 1}}}}},
		"timeline": Timeline{Lanes: []Lane{{Label: markup, Spans: []Span{{From: noon, Name: markup}}}}},
		"findings": []diagnose.Finding{{Summary: markup, SecondsLost: 3, Evidence: []diagnose.Evidence{{Line: 3, Text: markup}}}},
	} {
		page := draw(t, `{{template "`+name+`" .}}`, data)
		if strings.Contains(page, "<script") || !strings.Contains(page, "&lt;script&gt;") || strings.Contains(page, "ZgotmplZ") {
			t.Errorf("%s does not show markup as text:\n%s", name, page)
		}
	}
}

func TestEmptyChartsSaySo(t *testing.T) {
	for name, data := range map[string]any{
		"plot":     Plot{Series: []Series{{Points: []Point{{X: 1, Y: math.NaN()}}}}},
		"bars":     Bars{},
		"timeline": Timeline{Lanes: []Lane{{Label: "idle"}}},
	} {
		if page := draw(t, `{{template "`+name+`" .}}`, data); !strings.Contains(page, "Nothing to draw") {
			t.Errorf("%s:\n%s", name, page)
		}
	}
}

func TestBrokenBodyWritesNothing(t *testing.T) {
	var page strings.Builder
	if err := New(`{{.Missing}}`).Write(&page, Page{Data: 1}); err == nil || page.Len() > 0 {
		t.Errorf("wrote %d bytes, error %v", page.Len(), err)
	}
}

func TestEveryDotIsInsideTheFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		points := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Point {
			thousandths := rapid.Int64Range(-2e12, 2e12)
			return Point{X: float64(thousandths.Draw(t, "x")) / 1000, Y: float64(thousandths.Draw(t, "y")) / 1000}
		}), 1, 5).Draw(t, "points")
		clock := rapid.SampledFrom([]*time.Location{nil, noon.Location()}).Draw(t, "clock")
		l := Plot{Clock: clock, Series: []Series{{Points: points}}}.layout()
		for _, dot := range l.Drawn[0].Dots {
			if inside := dot.X >= 0 && dot.X <= 100 && dot.Y >= 0 && dot.Y <= 100; !inside {
				t.Fatalf("dot at %v", dot)
			}
		}
		if n := len(l.X.Ticks); n < 1 || n > maxTicks+1 {
			t.Fatalf("ticks: %v", l.X.Ticks)
		}
	})
}

func TestHugeSeriesKeepsItsOutlier(t *testing.T) {
	points := make([]Point, 200_000)
	for i := range points {
		points[i] = Point{X: float64(i), Y: 40}
	}
	points[123_456] = Point{X: 123_456, Y: 2, Note: "the slow one"}
	page := draw(t, `{{template "plot" .}}`, Plot{Series: []Series{{Points: points}}})
	if len(page) > 50_000 || !strings.Contains(page, "the slow one") {
		t.Errorf("a page of %d bytes; has the outlier: %t", len(page), strings.Contains(page, "the slow one"))
	}
}

func TestTicksAreRoundOnTheLocalClock(t *testing.T) {
	var labels []string
	for _, tick := range timeAxis(noon.Add(time.Minute), noon.Add(20*time.Hour)).Ticks {
		labels = append(labels, tick.Label)
	}
	if got := strings.Join(labels, ","); got != "18:00,Mar 2,06:00" {
		t.Error(got)
	}
}

func TestAWildDateMakesFewTicks(t *testing.T) {
	if n := len(timeAxis(noon, noon.AddDate(100_000, 0, 0)).Ticks); n > maxTicks+1 {
		t.Errorf("%d ticks", n)
	}
}

func TestDuration(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0 ms", 71300: "0.07 ms", 1234 * time.Microsecond: "1.23 ms", 999_700 * time.Microsecond: "1 s", 2414 * time.Millisecond: "2.41 s",
		200 * time.Second: "3 min 20 s", 61 * time.Minute: "1 h 1 min", 100 * time.Hour: "4 days",
	} {
		if got := Duration(d); got != want {
			t.Errorf("%v is %q, want %q", d, got, want)
		}
	}
}
