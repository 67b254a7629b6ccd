package pace

import (
	"math"
	"time"

	"github.com/evenpace/evenpace/internal/observe/timing"
)

const (
	// DriftRatio is how much slower than normal the latest requests must be to
	// count as drift. It is above what a shared machine does by itself, and
	// leaves room to notice before they take twice as long.
	DriftRatio = 1.6
	// driftFloor is the slowdown that three in four of them must reach as well.
	driftFloor = 1.15
	// A normal learned in bad times is corrected after this many samples whose
	// interval lies below fasterRatio.
	fasterRun, fasterRatio = 48, 0.75
)

// Level is the speed of the latest requests against normal.
type Level struct {
	Interval      // zero until a first request has been compared
	Samples  int  `json:"samples"`
	Settled  bool `json:"settled"` // there are enough samples to judge by
	Drifted  bool `json:"drifted"`
}

// Expected is how long a request's phases take at normal speed. A zero time is
// one that has no normal yet.
type Expected struct {
	Prompt   time.Duration
	Answer   time.Duration
	PerToken time.Duration
}

// Learner learns one setup's normal speed and follows its requests against it.
//
// A slow creep cannot become normal. The first samples at each depth and
// concurrency are kept for good, and one learned while the rest run slow is
// first corrected by that much. The normal moves only towards faster.
//
// The zero value is ready. It is not safe for concurrent use.
type Learner struct {
	tables   map[Basis]*table
	compared []comparison // the latest, oldest first
	revision int
}

type comparison struct {
	sample   Sample
	logRatio float64 // the logarithm of its time over normal
}

// NewLearner resumes from a stored normal.
func NewLearner(normal Normal) *Learner {
	l := &Learner{}
	for basis, samples := range normal {
		for _, s := range samples {
			s.Basis = basis
			if s.valid() {
				l.table(basis).add(s)
			}
		}
		l.table(basis).refit()
	}
	return l
}

// Normal is a copy of what has been learned, for storing.
func (l *Learner) Normal() Normal {
	normal := Normal{}
	for basis, t := range l.tables {
		if t.size > 0 {
			normal[basis] = t.samples()
		}
	}
	return normal
}

// Revision changes whenever the normal does.
func (l *Learner) Revision() int { return l.revision }

// Observe compares a finished request with normal, and learns from it. It is
// judged by its answer, or where that is too short to time, by its prompt.
func (l *Learner) Observe(r timing.Record) {
	l.Compare(r)
	for _, s := range samplesOf(r) {
		l.learn(s)
	}
	l.adoptFaster()
}

// Compare is Observe without the learning, for times known not to be normal.
func (l *Learner) Compare(r timing.Record) {
	if samples := samplesOf(r); len(samples) > 0 {
		l.compare(samples[0])
	}
}

// Add is Observe for a sample, such as one from Samples.
func (l *Learner) Add(s Sample) {
	l.compare(s)
	l.learn(s)
	l.adoptFaster()
}

func samplesOf(r timing.Record) []Sample {
	var samples []Sample
	if answer, ok := DecodeSample(r); ok {
		samples = append(samples, answer)
	}
	if prompt, ok := prefillSample(r); ok && r.Concurrency < aloneBelow {
		samples = append(samples, prompt)
	}
	return samples
}

func (l *Learner) compare(s Sample) {
	if ratio, ok := l.ratio(s); ok {
		l.compared = append(l.compared, comparison{s, math.Log(ratio)})
		l.compared = l.compared[max(0, len(l.compared)-fasterRun):]
	}
}

// ratio is a sample's time over normal. It is false until enough like it have
// been seen: the curve alone is too rough to accuse an engine by.
func (l *Learner) ratio(s Sample) (float64, bool) {
	if !s.valid() {
		return 0, false
	}
	normal, like := l.table(s.Basis).expect(s)
	if like < rulesFor(s.Basis).bucket/3 {
		return 0, false
	}
	return s.Seconds / normal, true
}

func (l *Learner) learn(s Sample) {
	t := l.table(s.Basis)
	level := l.Level()
	if !s.valid() || len(t.buckets[bucketOf(s)]) >= rulesFor(s.Basis).bucket || level.Ratio >= DriftRatio && level.Settled {
		return
	}
	s.Seconds /= max(1, l.slowness())
	t.add(s)
	t.refit()
	l.revision++
}

// slowness is the slowdown that three in four of the latest requests reach.
func (l *Learner) slowness() float64 {
	logs, _ := l.recent()
	if len(logs) < 4 {
		return 1
	}
	return math.Exp(quantile(logs, 0.25))
}

func (l *Learner) adoptFaster() {
	if len(l.compared) < fasterRun {
		return
	}
	// Only samples generated alone count: the others also speed up when their
	// neighbours get shallower, and that says nothing about the engine.
	var logs []float64
	for _, c := range l.compared {
		if c.sample.alone() && c.sample.Basis != Latency {
			logs = append(logs, c.logRatio)
		}
	}
	if len(logs) < fasterRun/4 || medianInterval(logs).High >= fasterRatio {
		return
	}
	// The probe is measured again, not scaled: if it was the requests that
	// changed, it must still be able to clear the engine when they change back.
	delete(l.tables, Probed)
	// The run was picked for being fast, so its median would make a lucky period the normal.
	for _, t := range l.tables {
		t.scale(math.Exp(quantile(logs, 0.75)))
	}
	l.compared = nil
	l.revision++
}

// Level compares the latest requests with normal.
func (l *Learner) Level() Level {
	logs, full := l.recent()
	if len(logs) == 0 {
		return Level{}
	}
	level := Level{Interval: medianInterval(logs), Samples: len(logs), Settled: full}
	level.Drifted = full && level.Ratio >= DriftRatio && l.slowness() >= driftFloor
	return level
}

// recent returns the logarithms of the latest requests' times over normal, and
// whether there are enough of them to judge by.
func (l *Learner) recent() (logs []float64, full bool) {
	n := len(l.compared)
	if n == 0 {
		return nil, false
	}
	want := rulesFor(l.compared[n-1].sample.Basis).recent
	for _, c := range l.compared[max(0, n-want):] {
		logs = append(logs, c.logRatio)
	}
	return logs, n >= want
}

// Restart forgets the latest requests and keeps the normal, for a new engine.
func (l *Learner) Restart() { l.compared = nil }

// Dismiss is for a drift that a probe has refuted. The latest requests are
// forgotten, and with them the normal of those that ran beside others: their
// neighbours' depth has changed, so it is learned again.
func (l *Learner) Dismiss() {
	logs, _ := l.recent()
	for _, c := range l.compared[len(l.compared)-len(logs):] {
		if !c.sample.alone() && c.logRatio > math.Log(driftFloor) {
			l.table(c.sample.Basis).forget(bucketOf(c.sample))
			l.revision++
		}
	}
	l.table(Decode).refit()
	l.Restart()
}

// Expect gives the normal times for a request of this record's size, depth and
// concurrency.
func (l *Learner) Expect(r timing.Record) Expected {
	var e Expected
	if prompt := untimedPrefill(r); prompt.Batch > 0 {
		e.Prompt = duration(l.estimate(prompt))
	}
	e.PerToken = duration(l.estimate(untimedDecode(r)))
	e.Answer = e.PerToken * time.Duration(max(0, r.AnswerTokens-1))
	return e
}

func (l *Learner) estimate(s Sample) float64 {
	t := l.tables[s.Basis]
	if t == nil || !t.reaches(s) {
		return 0
	}
	seconds, _ := t.expect(s)
	return seconds
}

// Calibrate takes probes as the normal of that fixed request, if enough of
// them ran alone.
func (l *Learner) Calibrate(probes []timing.Record) {
	var alone []Sample
	for _, r := range probes {
		if s, ok := DecodeSample(r); ok && s.alone() && s.valid() {
			s.Basis = Probed
			s.Seconds /= max(1, l.slowness())
			alone = append(alone, s)
		}
	}
	if len(alone) < 2 || l.Calibrated() {
		return
	}
	t := l.table(Probed)
	for _, s := range alone {
		t.add(s)
	}
	t.refit()
	l.revision++
}

// Calibrated reports whether the probe has a normal.
func (l *Learner) Calibrated() bool { return l.table(Probed).size > 0 }

// ProbeRatio is how many times longer than normal a probe's tokens took. One
// that ran beside other answers is compared with like requests. It is false where there is
// nothing to compare with.
func (l *Learner) ProbeRatio(r timing.Record) (float64, bool) {
	s, ok := DecodeSample(r)
	if !ok {
		return 0, false
	}
	if s.alone() && l.Calibrated() {
		return s.Seconds / l.table(Probed).curve.Seconds(s.Depth, s.Batch), true
	}
	return l.ratio(s)
}

func (l *Learner) table(basis Basis) *table {
	if l.tables == nil {
		l.tables = map[Basis]*table{}
	}
	if l.tables[basis] == nil {
		l.tables[basis] = &table{}
	}
	return l.tables[basis]
}
