// Package cli is the command line: one file per command, flags in, text out.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

func newRootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:           "evenpace",
		Short:         "A server for language models that keeps its pace",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(explainFlag)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
		}
		root.AddCommand(commands...)
	}
	group("Running:", newServeCommand(), newRunCommand(), newPsCommand(), newStopCommand())
	group("Models:", newPullCommand(), newFitCommand(), newLsCommand(), newShowCommand(), newCreateCommand(), newCpCommand(), newRmCommand())
	group("Finding lost time:", newWhyCommand(), newDoctorCommand(), newProfileCommand())
	group("Upkeep:", newEngineCommand(), newCacheCommand())
	return root
}

func explainFlag(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w (see `%s --help`)", err, cmd.CommandPath())
}

// Main runs the command line and returns the exit code.
func Main() int {
	err := newRootCommand().Execute()
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok {
		exit = &exitError{code: 1, err: err}
	}
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, "evenpace:", err)
	}
	return exit.code
}

// exitError sets the exit code. With a nil err, nothing more is printed.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// namedArgs answers a wrong number of arguments with the command's usage. A
// negative most is no limit.
func namedArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("usage: %s (see --help)", strings.TrimSuffix(cmd.UseLine(), " [flags]"))
		}
		return nil
	}
}
