package main

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/testkit/testmodel"
)

// user makes requests as a client would: mostly the next turn of one of a few
// conversations, which together outnumber the server's slots.
type user struct {
	random  *rand.Rand
	chats   [3]chat
	waiting *chat // for its answer
}

type chat struct {
	model string
	route route
	turns []string // the user's and the assistant's, in turn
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
	case u.chance(8):
		return call{route: pick(u, embeddingRoutes...), body: object{"model": embedder, "input": []string{u.words(1, 60), u.words(1, 20)}}}
	case u.chance(2):
		return call{route: rerankRoute, body: object{"model": reranker, "query": u.words(2, 8), "documents": []string{u.words(5, 40), u.words(5, 40)}}}
	case u.chance(1):
		c := generation(pick(u, textRoutes...), u.words(1, 1)+"-typo", []string{"hello"}, 1, u.chance(50))
		c.wantStatus = http.StatusNotFound
		return c
	}
	return u.nextTurn()
}

func (u *user) nextTurn() call {
	chat := &u.chats[u.random.IntN(len(u.chats))]
	if len(chat.turns) == 0 || u.chance(15) {
		chat.model = mainModel
		chat.route = pick(u, textRoutes...)
		chat.turns = nil
		if u.chance(12) {
			chat.model = pick(u, "window", "recurrent")
		}
	}
	question := u.words(1, 24)
	if u.chance(0.5) {
		question = u.words(300, 1500)
	}
	limit := 1 + u.random.IntN(16)
	if u.chance(2) {
		limit = 100
	}
	chat.turns = append(chat.turns, question)
	u.waiting = chat
	if u.chance(4) {
		c := generation(chat.route, chat.model, chat.turns, 2000, u.chance(70))
		c.leaveAfter = time.Duration(1+u.random.IntN(60)) * time.Millisecond
		return c
	}
	c := generation(chat.route, chat.model, chat.turns, limit, u.chance(70))
	c.slowReader = u.chance(4)
	if chat.model != mainModel && strings.HasPrefix(chat.route.path, "/api/") && u.chance(1) {
		c.body["keep_alive"] = 0 // standby, and a resume for the next one
	}
	return c
}

// heard adds an answer to its conversation. One without an answer is given up.
func (u *user) heard(answer string) {
	if chat := u.waiting; chat != nil {
		chat.turns = append(chat.turns, answer)
		if strings.TrimSpace(answer) == "" {
			chat.turns = nil
		}
	}
}
