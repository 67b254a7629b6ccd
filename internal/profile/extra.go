package profile

import "slices"

// These scenarios have no name on the command line: scripts/peers runs them.

func firstToken(r *round) {
	fresh := r.brief("fresh")
	fresh.maxTokens = 1
	fresh.fixedLimit = true
	again := fresh
	again.name = "again"
	r.ask(fresh)
	r.ask(again)
}

func single(r *round) {
	r.ask(step{prompt: r.fit(r.ctx, r.longSize, r.newText().story), maxTokens: loadTokens})
}

// Models is a scenario that asks each of these models a short question, in
// order. Its cases tell a model's first use from a later one, and leave apart
// those that were among the last few used, which may still be loaded.
func Models(order []string, room int) Scenario {
	return Scenario{Name: "models", once: true, run: func(r *round) {
		steps := make([]step, len(order))
		used := []string{r.Model} // the latest last
		for i, model := range order {
			name := "first"
			if at := slices.Index(used, model); at >= 0 {
				name = "again"
				if at >= len(used)-room {
					name = "recent"
				}
				used = slices.Delete(used, at, at+1)
			}
			used = append(used, model)
			steps[i] = r.brief(name)
			steps[i].model = model
		}
		for _, s := range steps {
			r.ask(s)
		}
	}}
}
