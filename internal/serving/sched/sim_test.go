package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/evenpace/evenpace/internal/infer"
)

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// sim plays the engine and the runner against a Scheduler, on its own clock. It
// keeps its own account of what each slot holds, and checks every step against it.
type sim struct {
	t failer
	*Scheduler
	now      time.Time
	perToken time.Duration
	engine   []simSlot
	saved    []simSaved
	clients  []*client
	ending   map[*Step]time.Time // when each ends
	log      []*Step
}

type simSlot struct {
	tenant      string
	tokens      []int32
	checkpoints []int
	client      *client
}

type simSaved struct {
	Saved
	tenant string
	state  []int32
}

type client struct {
	job        *Job
	wants      int // tokens after which it stops by itself
	leaves     time.Time
	arrived    time.Time
	firstToken time.Time
	made, read int
	answering  bool
	done       bool
	inCall     bool
	rest       *client // that goes on after a pause
}

func newSim(t failer, config Config, saving bool) *sim {
	s := &sim{t: t, now: time.Unix(1e9, 0), perToken: 2 * time.Millisecond, engine: make([]simSlot, config.Slots), ending: map[*Step]time.Time{}}
	config.Speeds = &Speeds{}
	if saving {
		config.Store = s
	}
	s.Scheduler = New(config)
	return s
}

func (s *sim) Longest(tenant string, tokens []int32) (best Saved, most int) {
	for _, saved := range s.saved {
		common := infer.CommonPrefix(saved.Tokens, tokens)
		if s.Rewind != Anywhere && common < saved.Length {
			common = map[bool]int{true: saved.Checkpoint}[common >= saved.Checkpoint]
		}
		if saved.tenant == tenant && common > most {
			best, most = saved.Saved, common
		}
	}
	return best, most
}

func (s *sim) Cost(int) (time.Duration, bool) { return 10 * time.Millisecond, true }

func (s *sim) HasSpareBudget() bool { return true }

func (s *sim) ask(job *Job, wants int) *client {
	c := &client{job: job, wants: min(wants, job.MaxAnswer), arrived: s.now}
	s.clients = append(s.clients, c)
	s.Submit(job, s.now)
	return c
}

func (s *sim) clientOf(job *Job) *client {
	return s.clients[slices.IndexFunc(s.clients, func(c *client) bool { return c.job == job })]
}

const simTick = 20 * time.Millisecond

// tick starts what the scheduler asks for, ends what is due, and lets each answer grow.
func (s *sim) tick() {
	for step, _ := s.Next(s.now); step != nil; step, _ = s.Next(s.now) {
		s.log = append(s.log, step)
		s.begin(step)
	}
	s.now = s.now.Add(simTick)
	growth := 0 // answers gain a token with each batch, and run free between them
	for _, step := range s.log[max(len(s.log)-64, 0):] {
		if ends, ok := s.ending[step]; ok && !ends.After(s.now) {
			delete(s.ending, step)
			s.end(step)
			growth = 1
		}
	}
	if len(s.ending) == 0 {
		growth = 16
	}
	for _, c := range s.clients {
		if c.answering && growth > 0 {
			n := min(growth, c.wants-c.made)
			slot := &s.engine[c.job.slot.id]
			slot.tokens = append(slices.Clip(slot.tokens), make([]int32, n)...)
			c.made += n
			s.Progress(c.job, c.made, c.inCall)
		}
		if !c.done && (c.answering && c.made == c.wants || !c.leaves.IsZero() && s.now.After(c.leaves)) {
			s.leave(c)
		}
	}
	used := 0
	for _, slot := range s.engine {
		used += len(slot.tokens)
	}
	if used > s.Pool {
		s.t.Fatalf("the pool of %d holds %d tokens", s.Pool, used)
	}
}

func (s *sim) leave(c *client) {
	c.done, c.answering = true, false
	for step := range s.ending {
		if step.Job == c.job && step.Kind == Generate {
			delete(s.ending, step)
		}
	}
	for i := range s.engine {
		if s.engine[i].client == c {
			s.engine[i].client = nil
		}
	}
	s.Leave(c.job, make([]int32, c.made), s.now)
}

func (s *sim) begin(step *Step) {
	slot, took := &s.engine[step.Slot], 5*time.Millisecond
	if step.Kind == Preempt {
		c := s.clientOf(step.Job)
		if !c.job.Preemptible && c.made > 0 {
			s.t.Fatalf("paused a job that cannot be continued")
		}
		s.leave(c)
		if step.Why != Draining {
			s.resume(c)
		}
		return
	}
	if slot.client != nil {
		s.t.Fatalf("step %d on slot %d, which is answering", step.Kind, step.Slot)
	}
	switch step.Kind {
	case Save:
		if slot.tenant != step.Tenant || infer.CommonPrefix(slot.tokens, step.Tokens) < len(step.Tokens) {
			s.t.Fatalf("saved slot %d as something that it does not hold", step.Slot)
		}
		if step.Trim {
			s.checkpoint(slot, step.Tokens)
			slot.tokens = step.Tokens
		}
		if s.Rewind != Anywhere && step.Checkpoint == 0 && len(slot.tokens) != len(step.Tokens) {
			s.t.Fatalf("saved more than can be restored")
		}
		s.saved = append(s.saved, simSaved{Saved{fmt.Sprint(len(s.saved)), step.Tokens, len(slot.tokens), step.Checkpoint}, slot.tenant, slot.tokens})
	case Erase:
		*slot = simSlot{}
	case Restore:
		saved := s.saved[slices.IndexFunc(s.saved, func(saved simSaved) bool { return saved.ID == step.Saved.ID })]
		*slot = simSlot{tenant: saved.tenant, tokens: saved.state}
	default:
		took = s.read(slot, step)
	}
	s.ending[step] = s.now.Add(took)
}

func (s *sim) resume(c *client) {
	c.rest = s.ask(&Job{
		Tenant: c.job.Tenant, Tokens: slices.Concat(c.job.Tokens, make([]int32, c.made)), MaxAnswer: c.job.MaxAnswer - c.made,
		Preemptible: true, Resumed: true, Answered: c.job.Answered + c.made,
	}, c.wants-c.made)
	c.rest.inCall = c.inCall
}

// total is how many tokens an answer has, over all of its pauses.
func (c *client) total() int {
	if c == nil {
		return 0
	}
	return c.made + c.rest.total()
}

func (s *sim) read(slot *simSlot, step *Step) time.Duration {
	c := s.clientOf(step.Job)
	if len(slot.tokens) > 0 && slot.tenant != c.job.Tenant {
		s.t.Fatalf("slot %d passed from one tenant to another unerased", step.Slot)
	}
	s.checkpoint(slot, step.Tokens)
	cached := min(infer.CommonPrefix(slot.tokens, step.Tokens), len(step.Tokens)-1)
	slot.tenant, slot.tokens = c.job.Tenant, step.Tokens
	c.read += len(step.Tokens) - cached
	if step.Kind == Generate {
		slot.client = c
	}
	step.Saved.Length = cached // kept here for end
	return time.Duration(len(step.Tokens)-cached) * s.perToken
}

// checkpoint makes one where a call begins and one near its end, as a recurrent engine may.
func (s *sim) checkpoint(slot *simSlot, tokens []int32) {
	common := infer.CommonPrefix(slot.tokens, tokens)
	if s.Rewind == ToCheckpoint && common == len(tokens) && (common == len(slot.tokens) || slices.Contains(slot.checkpoints, common)) {
		s.t.Fatalf("a recurrent slot was sent %d tokens, where its state or a checkpoint ends", common)
	}
	slot.checkpoints = slices.DeleteFunc(slot.checkpoints, func(at int) bool { return at > common })
	if common == len(slot.tokens) {
		slot.checkpoints = append(slot.checkpoints, common)
	}
	slot.checkpoints = append(slot.checkpoints[max(len(slot.checkpoints)-5, 0):], len(tokens)-checkpointLead)
}

func (s *sim) end(step *Step) {
	s.Done(step, Result{Cached: step.Saved.Length}, s.now)
	if step.Kind == Generate {
		c := s.clientOf(step.Job)
		c.answering, c.firstToken, c.made = true, s.now, 1
		s.Progress(c.job, 1, c.inCall)
	}
}

func (s *sim) runFor(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); {
		s.tick()
	}
}

// settle runs until every client is done.
func (s *sim) settle() {
	s.t.Helper()
	for end := s.now.Add(time.Hour); len(s.ending) > 0 || slices.ContainsFunc(s.clients, func(c *client) bool { return !c.done }); s.tick() {
		if s.now.After(end) {
			s.t.Fatalf("work is stuck: %+v", s.Load())
		}
	}
}

// text returns n tokens that no other seed begins with.
func text(seed, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(seed*100_000 + i + 1)
	}
	return tokens
}

func (s *sim) count(kind Kind) (n int) {
	for _, step := range s.log {
		if step.Kind == kind {
			n++
		}
	}
	return n
}
