package main

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testclient"
	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// longestChat, in bytes, keeps the users' chats within the starting window.
const longestChat = 4000

// user makes requests as a client would: mostly the next turn of one of a few
// conversations, which together outnumber the server's slots.
type user struct {
	random  *rand.Rand
	chats   [3]call // the last request of each
	waiting *call   // the chat whose answer is due
}

func newUser(seed, index int) *user {
	return &user{random: rand.New(rand.NewPCG(uint64(seed), uint64(index)))}
}

func (u *user) words(least, most int) string {
	return testmodel.Words(u.random.Int(), least+u.random.IntN(most-least+1))
}

func (u *user) chance(percent float64) bool { return 100*u.random.Float64() < percent }

func pick[T any](u *user, choices ...T) T { return choices[u.random.IntN(len(choices))] }

func (u *user) next() call {
	u.waiting = nil
	switch {
	case u.chance(5):
		return generation(pick(u, testclient.OllamaEmbed, testclient.Embeddings), embedder, []string{u.words(1, 40), u.words(1, 10)}, 0, false)
	case u.chance(1.5):
		return generation(testclient.Rerank, reranker, []string{u.words(2, 8), u.words(5, 20), u.words(5, 20)}, 0, false)
	case u.chance(1):
		c := generation(pick(u, testclient.Generating...), u.words(1, 1)+"-typo", []string{"hello"}, 1, u.chance(50))
		c.wantStatus = http.StatusNotFound
		return c
	}
	return u.nextTurn()
}

// newChat keeps its dialect and its tools, thinking or format for all its turns.
func (u *user) newChat(model string) call {
	c := generation(pick(u, testclient.Chats...), model, nil, 0, false)
	switch {
	case model == callerModel:
		c.Tools = true
		c.PastCalls = true
	case u.chance(20):
		c.Dialect = pick(u, testclient.Generating...)
	case u.chance(30):
		c.Tools = true
		c.Think = u.chance(50)
	default:
		c.Think = u.chance(60)
		c.Format = !c.Think
		if u.chance(20) {
			c.Dialect = testclient.OllamaGenerate
		}
	}
	return c
}

func (u *user) chooseModel() string {
	switch {
	case u.chance(4):
		return pick(u, slidingModel, recurrentModel)
	case u.chance(2):
		return callerModel
	case u.chance(40):
		return changingModel
	}
	return mainModel
}

func (u *user) nextTurn() call {
	chat := &u.chats[u.random.IntN(len(u.chats))]
	if len(chat.Turns) == 0 || len(strings.Join(chat.Turns, " ")) > longestChat || u.chance(20) {
		*chat = u.newChat(u.chooseModel())
	}
	question := u.words(1, 12)
	if len(chat.Turns) == 0 && u.chance(1) {
		question = u.words(300, 900)
	}
	chat.Turns = append(chat.Turns, question)
	u.waiting = chat

	c := *chat
	c.Stream = u.chance(70)
	switch {
	case u.chance(2):
		c.Limit = 2000
		c.leaveAfter = time.Duration(1+u.random.IntN(60)) * time.Millisecond
	case c.Model == callerModel: // it stops by itself
	case u.chance(1):
		c.Limit = 60
	default:
		c.Limit = 2 + u.random.IntN(5)
	}
	c.SlowReader = u.chance(2)
	if c.Model != mainModel && strings.HasPrefix(c.Dialect.Path, "/api/") && u.chance(0.2) {
		c.Extra = testclient.Object{"keep_alive": 0} // standby, and a resume for the next one
	}
	return c
}

// addAnswer adds an answer to its conversation. One without an answer is given up.
func (u *user) addAnswer(r testclient.Reply) {
	chat := u.waiting
	switch {
	case chat == nil:
	case !r.Answered():
		chat.Turns = nil
	case chat.PastCalls:
		chat.Turns = append(chat.Turns, r.Calls[0].Arguments)
	default:
		chat.Turns = append(chat.Turns, r.Text+r.Reasoning)
	}
}
