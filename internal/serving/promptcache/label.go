package promptcache

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/evenpace/evenpace/internal/host"
)

const labelVersion = 1

var errNewer = errors.New("the label is of a later release")

// Key says whose a conversation is, and which engines can restore it.
type Key struct {
	Layout string `json:"layout"` // the weights, engine build and KV layout
	Tenant string `json:"tenant"`
	// Rewindable is true where a prefix of the state is as good as the whole.
	Rewindable bool `json:"rewindable"`
}

// Entry is the label of a saved conversation.
type Entry struct {
	ID    string `json:"id"`
	Key   Key    `json:"key"`
	Model string `json:"model"`
	// Tokens is the prompt, of which there are Prompt, and the answer as far as
	// it is known. Length is how many the state holds.
	Tokens []int32 `json:"tokens"`
	Prompt int     `json:"prompt"`
	Length int     `json:"length"`
	// Checkpoint is how far back state that is not Rewindable can go. Zero is not at all.
	Checkpoint int `json:"checkpoint,omitempty"`
	// Shared marks a system prompt, which a longer conversation does not replace.
	Shared   bool      `json:"shared"`
	Bytes    int64     `json:"bytes"`
	Checksum string    `json:"checksum"`
	Used     time.Time `json:"-"` // the label's modification time
}

// A label file is a line with the version and the checksum of the rest, then
// the entry as JSON.
const labelHead = "evenpace conversation %d %x\n"

func writeLabel(dir string, entry *Entry) error {
	body, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	data := append(fmt.Appendf(nil, labelHead, labelVersion, xxh3.Hash(body)), body...)
	return host.ReplaceFile(filepath.Join(dir, entry.ID+labelSuffix), data)
}

func readLabel(dir, id string) (*Entry, error) {
	path := filepath.Join(dir, id+labelSuffix)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var version int
	var sum uint64
	_, err = fmt.Fscanf(bytes.NewReader(data), labelHead, &version, &sum)
	if version > labelVersion {
		return nil, errNewer
	}
	_, body, _ := bytes.Cut(data, []byte("\n"))
	entry := &Entry{Used: info.ModTime()}
	if err != nil || sum != xxh3.Hash(body) || json.Unmarshal(body, entry) != nil || entry.ID != id {
		return nil, fmt.Errorf("%s is damaged", path)
	}
	return entry, nil
}

func checksum(path string) (string, int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	hash := xxh3.New()
	// Hiding File.WriteTo makes the copy use this buffer, not its small one.
	size, err := io.CopyBuffer(hash, struct{ io.Reader }{file}, make([]byte, 256<<10))
	return fmt.Sprintf("%x", hash.Sum128().Bytes()), size, err
}
