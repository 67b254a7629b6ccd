package pace

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

// server makes the records of a simulated engine. Its speed follows another
// law than Curve's, with a cliff, and its noise has a heavy tail.
type server struct {
	random *rand.Rand
	noise  float64
	now    time.Time
}

func newServer(seed int, noise float64) *server {
	return &server{random: rand.New(rand.NewPCG(uint64(seed), 1)), noise: noise, now: time.Unix(1e9, 0)}
}

func healthy(depth int, concurrency float64) float64 {
	seconds := 0.018 + 60e-6*float64(depth)*concurrency + 0.006*(concurrency-1)
	if depth > 1000 {
		seconds *= 1.15
	}
	return seconds
}

func (s *server) request(depth int, concurrency, slowdown float64) timing.Record {
	factor := slowdown * math.Exp(s.noise*s.random.NormFloat64())
	if s.random.Float64() < s.noise/4 {
		factor *= 3
	}
	const tokens = 41
	r := timing.Record{
		Start: s.now, PromptTokens: depth, CachedTokens: depth, AnswerTokens: tokens, Concurrency: concurrency,
		Answer: duration((tokens - 1) * healthy(depth+tokens/2, concurrency) * factor),
	}
	r.Total = r.Answer
	s.now = s.now.Add(r.Total)
	return r
}

func (s *server) mixed(slowdown float64) timing.Record {
	depth := int(30 * math.Exp(4.5*s.random.Float64()))
	return s.request(depth, []float64{1, 1, 1, 1.9, 3.6}[s.random.IntN(5)], slowdown)
}

func (s *server) series(n int, slowdown func(i int) float64) []timing.Record {
	records := make([]timing.Record, n)
	for i := range records {
		records[i] = s.mixed(slowdown(i))
	}
	return records
}

func level(int) float64 { return 1 }

func step(at int, to float64) func(int) float64 { return ramp(at-1, at, to) }

func ramp(from, until int, to float64) func(int) float64 {
	return func(i int) float64 { return 1 + (to-1)*min(1, max(0, float64(i-from)/float64(until-from))) }
}

func near(got, want, share float64) bool { return math.Abs(got/want-1) <= share }

func TestAnalyzeTellsTheShapesApart(t *testing.T) {
	spells := func(i int) float64 { return []float64{1, 1, 2.6}[i/20%3] }
	for _, c := range []struct {
		name     string
		slowdown func(int) float64
		want     Shape
		ratio    float64
	}{
		{"steady", level, Steady, 1},
		{"step", step(150, 2), Step, 2},
		{"drift", ramp(40, 260, 2), Drift, 2},
		{"faster", step(150, 0.5), Faster, 0.5},
		{"spells that end in a slow one", spells, Erratic, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			const seeds = 20
			covered := 0
			for seed := range seeds {
				trend := Analyze(newServer(seed, 0.1).series(300, c.slowdown))
				if trend.Shape != c.want {
					t.Errorf("seed %d: %s, want %s: %+v", seed, trend.Shape, c.want, trend.Interval)
				}
				if c.want == Step && (trend.Onset < 145 || trend.Onset > 155 || trend.SecondsLost <= 0) {
					t.Errorf("seed %d: the step at 150 is put at %d, and cost %.0f s", seed, trend.Onset, trend.SecondsLost)
				}
				if trend.Low <= c.ratio && c.ratio <= trend.High {
					covered++
				}
			}
			if c.ratio > 0 && covered < seeds*3/4 {
				t.Errorf("the interval held the true ratio %d times in %d", covered, seeds)
			}
		})
	}
}

func TestErraticCountsTheSlowOnesWhenTheyAreNearlyHalf(t *testing.T) {
	s := newServer(1, 0.02)
	var records []timing.Record
	for i, slowdown := range []float64{1, 1, 1, 2.6, 2.6, 1, 2.6, 1, 2.6, 1, 2.6, 1, 2.6, 1} {
		records = append(records, s.request(300+150*i, 1, slowdown))
	}
	if trend := Analyze(records); len(trend.Slow) != 6 || !near(trend.SlowRatio, 2.6, 0.1) {
		t.Errorf("%s: %d slow at %.1fx, want 6 at 2.6x", trend.Shape, len(trend.Slow), trend.SlowRatio)
	}
}

func TestNoiseIsSeldomCalledSlower(t *testing.T) {
	alarms, runs := 0, 0
	for seed := range 60 {
		for _, n := range []int{12, 30, 150} {
			runs++
			if Analyze(newServer(seed, 0.25).series(n, level)).Slower() {
				alarms++
			}
		}
	}
	if alarms > runs/50 {
		t.Errorf("%d false alarms in %d series", alarms, runs)
	}
}

func TestDepthAndConcurrencyAreNoSlowdown(t *testing.T) {
	s := newServer(1, 0.05)
	var growing, busier []timing.Record
	for i := range 80 {
		growing = append(growing, s.request(100+200*i, 1, 1))
		busier = append(busier, s.request(500, float64(1+i/20), 1))
	}
	for name, records := range map[string][]timing.Record{"growing": growing, "busier": busier} {
		if trend := Analyze(records); trend.Shape != Steady || trend.After < 2*trend.Before {
			t.Errorf("%s: %+v; want steady, though much slower as measured", name, trend)
		}
	}
	if got := Fit(Samples(growing)).PerToken(8000, 1).Seconds(); !near(got, healthy(8000, 1), 0.1) {
		t.Errorf("the curve gives %.3f s a token at depth 8000, want %.3f", got, healthy(8000, 1))
	}
}

func TestDecodeSampleLeavesOutWhatIsNotDecoding(t *testing.T) {
	plain := timing.Record{AnswerTokens: 31, Answer: 5 * time.Second, Shared: 3 * time.Second, SharedTokens: 10}
	if s, ok := DecodeSample(plain); !ok || s.Seconds != 0.1 {
		t.Errorf("got %+v, want 2 s over 20 tokens", s)
	}
	for name, change := range map[string]func(*timing.Record){
		"speculative": func(r *timing.Record) { r.Speculative = true },
		"recovered":   func(r *timing.Record) { r.Recovery = time.Second },
		"all shared":  func(r *timing.Record) { r.SharedTokens = 28 },
		"failed":      func(r *timing.Record) { r.Outcome = timing.Failed },
	} {
		r := plain
		change(&r)
		if _, ok := DecodeSample(r); ok {
			t.Errorf("a record that is %s gave a sample", name)
		}
	}
}

// queue makes the records of a one-slot server that logs only latencies, to
// which clients(i) requests come at once.
func queue(n int, clients func(int) int, slowdown func(int) float64) []timing.Record {
	s := newServer(1, 0)
	var records []timing.Record
	for len(records) < n {
		arrival := s.now
		for range clients(len(records)) {
			s.now = s.now.Add(duration(slowdown(len(records)) * math.Exp(0.5*s.random.NormFloat64())))
			records = append(records, timing.Record{Start: arrival, Total: s.now.Sub(arrival)})
		}
	}
	return records
}

func TestLatenciesAreJudgedWithoutTheirQueueing(t *testing.T) {
	busier := Analyze(queue(400, func(i int) int { return 1 + i/50 }, level))
	if busier.Basis != Latency || busier.Shape != Steady {
		t.Errorf("a longer queue: %+v", busier)
	}
	slower := Analyze(queue(400, func(int) int { return 4 }, ramp(50, 350, 4)))
	if slower.Shape != Drift || slower.Low > 4 || slower.High < 4 {
		t.Errorf("a server that became 4 times slower: %+v", slower)
	}
}

func TestServiceTimesAddUpToTheBusyTime(t *testing.T) {
	at := time.Unix(1e9, 0)
	got := ServiceTimes([]timing.Record{
		{Start: at, Total: 2 * time.Second},
		{Start: at, Total: 4 * time.Second},
		{Total: 5 * time.Second, Queue: time.Second},
	})
	if got[0] != time.Second || got[1] != 3*time.Second || got[2] != 4*time.Second {
		t.Errorf("got %v, want 1s 3s 4s", got)
	}
}

// firesAt is the index of the first record after which a learner reports drift, or -1.
func firesAt(l *Learner, records []timing.Record) int {
	for i, r := range records {
		l.Observe(r)
		if l.Level().Drifted {
			return i
		}
	}
	return -1
}

func TestLearnerNoticesInTime(t *testing.T) {
	for _, c := range []struct {
		name             string
		slowdown         func(int) float64
		earliest, latest int
	}{
		{"step", step(100, 2), 100, 115},
		{"creep", ramp(60, 360, 2), 120, 375},
		{"creep from the first request", ramp(0, 300, 2), 60, 315},
		{"creep over 3000 requests", ramp(0, 3000, 2), 600, 3000},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range 15 {
				at := firesAt(&Learner{}, newServer(seed, 0.15).series(c.latest+50, c.slowdown))
				if at < c.earliest || at > c.latest {
					t.Errorf("seed %d: fired at %d, want %d to %d", seed, at, c.earliest, c.latest)
				}
			}
		})
	}
}

func TestLearnerStaysQuietOnANoisyMachine(t *testing.T) {
	for seed := range 15 {
		if at := firesAt(&Learner{}, newServer(seed, 0.2).series(2000, level)); at >= 0 {
			t.Errorf("seed %d: fired at %d", seed, at)
		}
	}
}

func TestAFullerPoolIsNoDrift(t *testing.T) {
	s := newServer(1, 0.1)
	l := &Learner{}
	full := func(n int, slowdown float64) []timing.Record {
		records := s.series(n, func(int) float64 { return slowdown })
		for i := range records {
			records[i].OtherTokens = 14000
		}
		return records
	}
	if at := firesAt(l, append(s.series(200, level), full(200, 1.75)...)); at >= 0 {
		t.Errorf("fired at %d", at)
	}
	if at := firesAt(l, full(20, 2*1.75)); at < 0 {
		t.Error("a real slowdown on the full pool was missed")
	}
}

func TestAStoredNormalJudgesANewEngine(t *testing.T) {
	s := newServer(1, 0.1)
	first := &Learner{}
	firesAt(first, s.series(400, level))
	data, err := json.Marshal(first.Normal())
	if err != nil {
		t.Fatal(err)
	}
	var normal Normal
	if err := json.Unmarshal(data, &normal); err != nil {
		t.Fatal(err)
	}
	second := NewLearner(normal)
	for _, depth := range []int{50, 700, 2000} {
		got := second.Expect(timing.Record{PromptTokens: depth, AnswerTokens: 11}).Answer.Seconds()
		if want := 10 * healthy(depth, 1); !near(got, want, 0.15) {
			t.Errorf("depth %d: expects %.3f s, want %.3f", depth, got, want)
		}
	}
	if at := firesAt(second, s.series(50, func(int) float64 { return 2 })); at < 0 || at > 15 {
		t.Errorf("an engine slow from its start was noticed at %d", at)
	}
}

func TestNothingIsExpectedBeyondWhatWasSeen(t *testing.T) {
	s := newServer(1, 0)
	l := &Learner{}
	for range 20 {
		l.Observe(s.request(100, 1, 1))
	}
	if l.Expect(s.request(100, 1, 1)).Answer == 0 {
		t.Error("a like request has no normal")
	}
	for _, r := range []timing.Record{s.request(2000, 1, 1), s.request(100, 4, 1)} {
		if e := l.Expect(r); e.Answer != 0 {
			t.Errorf("expects %v at depth %d and concurrency %v", e.Answer, r.PromptTokens, r.Concurrency)
		}
	}
}

func TestANormalLearnedInBadTimesIsCorrected(t *testing.T) {
	s := newServer(1, 0.1)
	l := &Learner{}
	firesAt(l, s.series(300, func(int) float64 { return 2 }))
	if at := firesAt(l, s.series(300, step(200, 2))); at < 200 || at > 215 {
		t.Errorf("the return of bad times at 200 was noticed at %d", at)
	}
}

func TestALuckySpellDoesNotMakeOrdinarySpeedADrift(t *testing.T) {
	l := &Learner{}
	add := func(n int, seconds ...float64) {
		for i := range n {
			l.Add(Sample{Basis: Decode, Depth: 100, Batch: 1, Seconds: seconds[i%len(seconds)]})
		}
	}
	add(100, 1)
	add(100, 0.55, 0.55, 0.75)
	add(20, 1)
	if l.Level().Drifted {
		t.Errorf("the first speed now counts as %.2f times normal", l.Level().Ratio)
	}
}

func TestShortAnswersAreJudgedByTheirPrompts(t *testing.T) {
	records := make([]timing.Record, 60)
	for i := range records {
		tokens := 200 + i%5*10
		records[i] = timing.Record{PromptTokens: tokens, AnswerTokens: 1, Prompt: duration(0.002 * float64(tokens) * step(40, 2)(i))}
	}
	l := &Learner{}
	if at := firesAt(l, records); at < 40 {
		t.Errorf("fired at %d, want after 40", at)
	}
	if got := l.Expect(records[0]).Prompt; !near(got.Seconds(), 0.4, 0.1) {
		t.Errorf("expects a prompt to take %v, want 400ms", got)
	}
}

func TestProbesAreComparedWithTheirOwnNormal(t *testing.T) {
	s := newServer(1, 0)
	l := &Learner{}
	if _, ok := l.ProbeRatio(s.request(10, 1, 2)); ok {
		t.Error("a probe was judged without a normal")
	}
	l.Calibrate([]timing.Record{s.request(10, 3, 1), s.request(10, 3, 1)})
	if l.Calibrated() {
		t.Error("probes that ran beside other answers became the normal")
	}
	l.Calibrate([]timing.Record{s.request(10, 1, 1), s.request(10, 1, 1), s.request(10, 1, 5)})
	if ratio, ok := NewLearner(l.Normal()).ProbeRatio(s.request(10, 1, 2)); !ok || !near(ratio, 2, 0.01) {
		t.Errorf("got %.2f, %v; want 2", ratio, ok)
	}
}

func TestAbsurdRecordsGiveFiniteAnswers(t *testing.T) {
	for seed := range 100 {
		random := rand.New(rand.NewPCG(uint64(seed), 2))
		wild := func() int { return []int{0, -1, 1, 9, 40, 1e6, 1e9, -1e9}[random.IntN(8)] }
		records := make([]timing.Record, random.IntN(150))
		l := &Learner{}
		for i := range records {
			records[i] = timing.Record{
				Total: time.Duration(wild()), Answer: time.Duration(wild() * (seed % 2)), Prompt: time.Duration(wild()),
				PromptTokens: wild(), CachedTokens: wild(), AnswerTokens: wild(), Concurrency: float64(wild()),
			}
			l.Observe(records[i])
		}
		if _, err := json.Marshal([]any{Analyze(records), l.Level(), l.Normal()}); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
