package prompt

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/infer"
)

func countBytes(messages []infer.Message) (n int, _ error) {
	for _, m := range messages {
		n += len(m.Content)
	}
	return n, nil
}

func TestAGrowingChatIsCutSeldom(t *testing.T) {
	const limit, turns = 8000, 600
	for name, roles := range map[string][2]string{"chat": {"assistant", "user"}, "agent": {"assistant", "tool"}} {
		random := rand.New(rand.NewPCG(1, 2))
		messages := chat("system: "+strings.Repeat("s", 1000), "user: the task")
		var previous []infer.Message
		moves := 0
		for turn := range turns {
			for _, role := range roles {
				messages = append(messages, chat(fmt.Sprint(role, ": ", turn, strings.Repeat("x", random.IntN(100))))...)
			}
			counts := 0
			kept, err := DropOldest(messages, limit, func(m []infer.Message) (int, error) { counts++; return countBytes(m) })
			size, _ := countBytes(kept)
			switch {
			case err != nil || size > limit || len(kept) < len(messages) && size < limit/2:
				t.Fatalf("%s, turn %d: kept %d tokens, %v", name, turn, size, err)
			case kept[0].Role != infer.System || kept[1].Role != infer.User || kept[2].Role != infer.Assistant:
				t.Fatalf("%s, turn %d: it begins %s, %s, %s", name, turn, kept[0].Role, kept[1].Role, kept[2].Role)
			case kept[len(kept)-1].Content != messages[len(messages)-1].Content:
				t.Fatalf("%s, turn %d: the last message went", name, turn)
			case counts > 22:
				t.Fatalf("%s, turn %d: %d prompts were counted", name, turn, counts)
			}
			if previous != nil && kept[2].Content != previous[2].Content {
				moves++
			}
			previous = kept
		}
		// Dropping just enough would move the start at nearly every turn.
		if moves == 0 || moves > turns/16 {
			t.Errorf("%s: the start moved %d times in %d turns", name, moves, turns)
		}
	}
}

func TestWhatCannotBeDroppedIsTooLong(t *testing.T) {
	_, err := DropOldest(chat("system: 12345", "user: old", "assistant: old", "user: 1234567"), 10, countBytes)
	if e := infer.AsError(err); e.Kind != infer.TooLong || e.Tokens != 12 || e.Limit != 10 {
		t.Errorf("got %+v", e)
	}
}

func TestAFailedCountIsReturned(t *testing.T) {
	lost := errors.New("lost")
	for failAt := range 3 {
		calls := 0
		_, err := DropOldest(chat("user: aaaa", "user: bbbb", "user: cccc"), 9, func(m []infer.Message) (int, error) {
			calls++
			if calls > failAt {
				return 0, lost
			}
			return countBytes(m)
		})
		if !errors.Is(err, lost) {
			t.Errorf("count %d failed, and the error is %v", failAt, err)
		}
	}
}
