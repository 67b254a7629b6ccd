package chattemplate

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync"
	"time"
)

// A template is a program that came with a download. It can loop, recurse or
// allocate without end, and Go can stop none of those in a goroutine. So it is
// rendered by a copy of this program, which is started with childFlag.
const (
	childFlag      = "--inspect-chat-template"
	mostAllocated  = 256 << 20 // in all, so it bounds loops too, whatever the machine's load
	deepestStack   = 16 << 20
	longestInspect = 20 * time.Second
)

func init() {
	if len(os.Args) != 2 || os.Args[1] != childFlag {
		return
	}
	debug.SetMaxStack(deepestStack)
	go func() {
		allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		for range time.Tick(5 * time.Millisecond) {
			metrics.Read(allocated)
			if allocated[0].Value.Uint64() > mostAllocated {
				os.Exit(1)
			}
		}
	}()
	source, _ := io.ReadAll(os.Stdin)
	_ = json.NewEncoder(os.Stdout).Encode(inspect(string(source)))
	os.Exit(0)
}

var inspected sync.Map // a template's SHA-256 to a func() Inspection

// Inspect renders a Jinja template without an engine, once for each template.
func Inspect(template string) Inspection {
	if template == "" {
		return Inspection{}
	}
	once, _ := inspected.LoadOrStore(sha256.Sum256([]byte(template)), sync.OnceValue(func() Inspection { return inChild(template) }))
	return once.(func() Inspection)()
}

func inChild(template string) (found Inspection) {
	self, err := os.Executable()
	if err != nil {
		return found
	}
	ctx, cancel := context.WithTimeout(context.Background(), longestInspect)
	defer cancel()
	child := exec.CommandContext(ctx, self, childFlag)
	child.Stdin = strings.NewReader(template)
	child.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0") // or a race build waits a second
	if output, err := child.Output(); err == nil {
		_ = json.Unmarshal(output, &found)
	}
	return found
}
