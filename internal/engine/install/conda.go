package install

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/evenpace/evenpace/internal/engine/process"
)

// CondaProgram returns the path of micromamba, mamba or conda, or "".
func CondaProgram() string {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

// conda makes an environment in its final place, since one cannot be moved.
func (in *installer) conda(ctx context.Context, notes []string) (Build, error) {
	r := receipt{Source: Conda, Server: "bin/" + serverName(), Notes: notes, dir: filepath.Join(enginesDir(in.home), "conda")}
	if in.machine.os == "windows" {
		r.Server = "Library/" + r.Server
	}
	return in.adopt(ctx, r, false, func() error {
		program := CondaProgram()
		if program == "" {
			return errors.New("none of micromamba, mamba and conda is on PATH")
		}
		in.say("installing llama.cpp from conda-forge with %s", filepath.Base(program))
		_, err := run(ctx, process.Spec{Path: program, Args: []string{
			"create", "--yes", "--quiet", "--prefix", r.dir, "--override-channels", "--channel", "conda-forge",
			fmt.Sprintf("llama.cpp>=%d", oldestBuild),
		}})
		if err != nil {
			return fmt.Errorf("%s failed: %w", filepath.Base(program), err)
		}
		return nil
	})
}
