package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/config"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
	"github.com/evenpace/evenpace/internal/observe/ledger"
	"github.com/evenpace/evenpace/internal/web"
)

// whyTimeout is how long a server may take to answer before the ledger is read instead.
const whyTimeout = 5 * time.Second

func newWhyCommand() *cobra.Command {
	var slowest, asJSON bool
	cmd := &cobra.Command{
		Use:   "why [ID]",
		Short: "Explain where a request's time went",
		Long: `Explain where a request's time went, against what was normal, and name the cause.

Without an ID it explains the request that ended last. An ID comes from a
response's X-Request-Id header. It works with or without a running server.`,
		Args: namedArgs(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := ledger.Latest
			switch {
			case slowest && len(args) > 0:
				return errors.New("give an ID or --slowest, not both")
			case slowest:
				id = ledger.Slowest
			case len(args) > 0:
				id = strings.TrimSpace(args[0]) // a header cut out with grep ends in \r
			}
			if id == "" {
				return errors.New("the ID is empty; leave it out for the latest request")
			}
			settings, err := loadSettings(cmd)
			if err != nil {
				return err
			}
			explanation, err := explainRequest(cmd.Context(), settings, id)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), explanation)
			}
			printExplanation(cmd.OutOrStdout(), explanation)
			return nil
		},
	}
	cmd.Flags().BoolVar(&slowest, "slowest", false, fmt.Sprintf("explain the longest of the last %d requests", ledger.Recent))
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// explainRequest asks the server, which may be on another machine, and knows
// requests that are not on disk yet. Without one it reads the ledger.
func explainRequest(ctx context.Context, settings config.Settings, id string) (e diagnose.Explanation, err error) {
	ctx, cancel := context.WithTimeout(ctx, whyTimeout)
	defer cancel()
	server := client.New(settings.URL(), settings.APIKeys)
	_, err = server.Status(ctx)
	if err == nil {
		err = server.Get(ctx, "/evenpace/v1/requests/"+url.PathEscape(id), &e)
		return e, err
	}
	silent := errors.Is(err, client.ErrNoServer) || ctx.Err() != nil
	ledgerIsHere := silent && server.Local() || errors.Is(err, client.ErrOtherServer)
	if !ledgerIsHere {
		return e, err
	}
	record, history, err := ledger.Find(settings.Home, id)
	if errors.Is(err, ledger.ErrNotFound) {
		return e, fmt.Errorf("%w (looked in %s, as no evenpace server answers at %s)", err, ledger.Path(settings.Home), settings.URL())
	} else if err != nil {
		return e, err
	}
	return diagnose.Explain(record, history), nil
}

func printExplanation(w io.Writer, e diagnose.Explanation) {
	heading := []string{e.ID, e.Model, e.Route, e.Start.Local().Format(time.DateTime), string(e.Outcome)}
	printable := func(r rune) rune { // a refused request can name any model
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}
	fmt.Fprintf(w, "%s\n\n", strings.Map(printable, strings.Join(slices.DeleteFunc(heading, func(s string) bool { return s == "" }), "  ")))
	fmt.Fprintf(w, "%s\n", e.Summary)
	if len(e.Findings) > 0 && e.Findings[0].Summary == e.Summary {
		fmt.Fprintf(w, "Fix: %s\n", e.Findings[0].Fix)
		e.Findings = e.Findings[1:]
	}
	fmt.Fprintln(w)
	printPhases(w, e)
	for _, f := range e.Findings {
		fmt.Fprintf(w, "\nAlso: %s\nFix: %s\n", f.Summary, f.Fix)
	}
	for _, note := range e.Notes {
		fmt.Fprintf(w, "\nNote: %s\n", strings.Map(printable, note))
	}
}

func printPhases(w io.Writer, e diagnose.Explanation) {
	const barWidth = 12
	took := func(seconds float64) string { return web.Duration(time.Duration(seconds * float64(time.Second))) }
	var rows []table.Row
	for _, phase := range e.Phases {
		normal := "-"
		if phase.NormalSeconds > 0 {
			normal = took(phase.NormalSeconds)
		}
		share := phase.Seconds / max(e.Seconds, phase.Seconds)
		rows = append(rows, table.Row{phase.Name, took(phase.Seconds), normal, strings.Repeat("█", int(math.Round(share*barWidth))), phase.Detail})
	}
	var firstToken string
	if e.FirstTokenSeconds > 0 {
		firstToken = "first token after " + took(e.FirstTokenSeconds)
	}
	printTable(w, table.Row{"PHASE", "TOOK", "NORMAL", "", ""}, append(rows, table.Row{"total", took(e.Seconds), "", "", firstToken}))
}
