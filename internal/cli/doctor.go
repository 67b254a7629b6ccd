package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/evenpace/evenpace/internal/doctor"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	var htmlPath string
	cmd := &cobra.Command{
		Use:   "doctor [FILE...]",
		Short: "Name the cause of a slowdown, from any server's log",
		Long: `Name the cause of a slowdown, from any server's log.

It reads the logs of Ollama, llama-server, llama-cpp-python, Jan, llama-swap and
vLLM, the output of nvidia-smi -q, and the results of evenpace profile, however
they were saved or pasted. "-" is standard input. With no file it examines this
machine, Ollama's and Jan's logs on it, and evenpace's own history.

The report holds no prompts, keys or addresses. The exit code is 1 if it finds
a problem, 2 if the input is of no use, and otherwise 0.`,
		Example: `  journalctl -u ollama | evenpace doctor -
  docker logs vllm 2>&1 | evenpace doctor -
  evenpace doctor server.log nvidia-smi.txt --html report.html`,
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := runDoctor(cmd, args, asJSON, htmlPath)
			switch {
			case err != nil:
				return &exitError{code: 2, err: err}
			case result.Verdict == diagnose.Problems:
				return &exitError{code: 1}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().StringVar(&htmlPath, "html", "", "also write the report, with a timeline, to this `FILE`")
	// Exit code 1 means that a problem was found.
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return &exitError{code: 2, err: err} })
	return cmd
}

func runDoctor(cmd *cobra.Command, paths []string, asJSON bool, htmlPath string) (doctor.Result, error) {
	if err := checkReportPath(htmlPath); err != nil {
		return doctor.Result{}, err
	}
	examination, err := examine(cmd, paths)
	if err != nil {
		return doctor.Result{}, err
	}
	result := examination.Result()
	if htmlPath != "" {
		if err := writeDoctorPage(htmlPath, result); err != nil {
			return result, fmt.Errorf("cannot write the report: %w", err)
		}
	}
	if asJSON {
		return result, printJSON(cmd.OutOrStdout(), result)
	}
	width, _, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		width = 100
	}
	return result, result.WriteText(cmd.OutOrStdout(), width)
}

func examine(cmd *cobra.Command, paths []string) (*doctor.Examination, error) {
	var examination doctor.Examination
	if len(paths) == 0 {
		settings, err := loadSettings(cmd)
		if err != nil {
			return nil, err
		}
		if info, err := os.Stdin.Stat(); err == nil && (info.Mode()&os.ModeNamedPipe != 0 || info.Size() > 0) {
			fmt.Fprintln(cmd.ErrOrStderr(), `Examining this machine. To read standard input, run "evenpace doctor -".`)
		}
		examination.AddMachine(cmd.Context(), settings.Home)
	}
	read := map[string]bool{}
	for _, path := range paths {
		var err error
		switch {
		case read[filepath.Clean(path)]:
		case path == "-":
			err = examination.Add("standard input", cmd.InOrStdin())
		default:
			err = examination.AddFile(path)
		}
		if err != nil {
			return nil, err
		}
		read[filepath.Clean(path)] = true
	}
	return &examination, nil
}

// checkReportPath keeps "doctor --html server.log" from writing over the log.
func checkReportPath(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	head, err := io.ReadAll(io.LimitReader(f, 256))
	head = bytes.TrimSpace(head)
	if err == nil && len(head) > 0 && head[0] != '<' {
		return errors.New("--html names the report to write, and " + path + " holds something else; give a new name, such as report.html")
	}
	return err
}

func writeDoctorPage(path string, result doctor.Result) error {
	var page bytes.Buffer
	if err := result.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o644)
}
