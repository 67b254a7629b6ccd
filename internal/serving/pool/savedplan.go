package pool

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/evenpace/evenpace/internal/host"
	"github.com/evenpace/evenpace/internal/serving/runner"
	"github.com/evenpace/evenpace/internal/serving/sched"
)

const planVersion = 1

// savedPlan is what is remembered of a model's weights through standby, and
// across restarts of the server. All of it can be learned again.
type savedPlan struct {
	files   string // catalog.Model.FilesDigest
	recent  recentWork
	setup   string // which the speeds belong to
	history runner.History
	newer   bool // a later release wrote the file, so it is left alone
}

type planFile struct {
	Version int `json:"version"`
	recentWork
	Setup  string       `json:"setup"`
	Speeds sched.Speeds `json:"speeds"`
}

func planPath(home, files string) string {
	return filepath.Join(home, "plans", strings.ReplaceAll(files, ":", "-")+".json")
}

func readSavedPlan(home, files string) *savedPlan {
	var stored planFile
	data, err := os.ReadFile(planPath(home, files))
	if err != nil || json.Unmarshal(data, &stored) != nil || stored.Version != planVersion {
		return &savedPlan{files: files, newer: stored.Version > planVersion}
	}
	return &savedPlan{files: files, recent: stored.recentWork, setup: stored.Setup, history: runner.History{Speeds: stored.Speeds}}
}

func (s *savedPlan) write(home string) error {
	data, err := json.Marshal(planFile{planVersion, s.recent, s.setup, s.history.Speeds})
	if err != nil || s.newer {
		return err
	}
	return host.ReplaceFile(planPath(home, s.files), data)
}
