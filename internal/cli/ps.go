package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/api/admin"
	"github.com/evenpace/evenpace/internal/cli/client"
	"github.com/evenpace/evenpace/internal/infer"
)

func newPsCommand() *cobra.Command {
	var asJSON, history bool
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "Show what state the server's models are in, and for how long",
		Args:  namedArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, status, err := reachServer(cmd)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd.OutOrStdout(), status)
			case history:
				printTransitions(cmd.OutOrStdout(), status.Models, time.Now())
			default:
				printStates(cmd.OutOrStdout(), status.Models, time.Now())
				printTrouble(cmd.ErrOrStderr(), status)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the server's whole status as JSON")
	cmd.Flags().BoolVar(&history, "history", false, "list each model's changes of state, with their times and reasons")
	return cmd
}

// reachServer returns a client of the running server, once it is sure to be ours.
func reachServer(cmd *cobra.Command) (*client.Client, admin.Status, error) {
	settings, err := loadSettings(cmd)
	if err != nil {
		return nil, admin.Status{}, err
	}
	server := client.New(settings.URL(), settings.APIKeys)
	status, err := server.Status(cmd.Context())
	return server, status, err
}

func printStates(w io.Writer, models []admin.Model, now time.Time) {
	var rows []table.Row
	for _, m := range models {
		state := string(m.State)
		if m.Stalled {
			state = "stalled"
		}
		memory, place, window, requests, pace, standby := "-", "-", "-", "-", "-", "-"
		if m.State == infer.Ready && !m.Unmanaged {
			memory = humanize.Bytes(uint64(m.RAMBytes + m.VRAMBytes))
			place = processorOf(m.ModelStatus)
			standby = standbyIn(m.ModelStatus, now)
		}
		if m.State == infer.Ready && m.Window > 0 {
			window = fmt.Sprint(m.Window)
		}
		if m.State.Resident() || m.Waiting > 0 {
			requests = fmt.Sprint(m.Running)
		}
		if m.Waiting > 0 {
			requests += fmt.Sprintf(" +%d waiting", m.Waiting)
		}
		if m.Pace > 0 {
			pace = fmt.Sprintf("%.0f%%", 100*m.Pace)
		}
		rows = append(rows, table.Row{m.Name, state, stateTime(now.Sub(m.Since)), memory, place, window, requests, pace, standby})
		for _, name := range m.SharedWith {
			rows = append(rows, table.Row{name, state, "-", "shares " + m.Name, place, window, "-", pace, standby})
		}
	}
	printTable(w, table.Row{"NAME", "STATE", "FOR", "MEMORY", "PROCESSOR", "WINDOW", "REQUESTS", "PACE", "STANDBY"}, rows)
}

func processorOf(m infer.ModelStatus) string {
	switch {
	case m.Layers == 0 && m.VRAMBytes == 0 && m.PID == 0:
		return "-"
	case m.GPULayers == 0 && m.VRAMBytes == 0:
		return "CPU"
	case m.WhollyOnGPU():
		return "GPU"
	case m.GPULayers >= m.Layers:
		return fmt.Sprintf("%.0f%% on GPU, experts on CPU", 100*m.GPUShare)
	}
	return fmt.Sprintf("%d/%d layers on GPU", m.GPULayers, m.Layers)
}

func standbyIn(m infer.ModelStatus, now time.Time) string {
	switch {
	case m.Running+m.Waiting > 0:
		return "-"
	case m.ExpiresAt.IsZero():
		return "never"
	}
	return "in " + stateTime(m.ExpiresAt.Sub(now))
}

func printTrouble(w io.Writer, status admin.Status) {
	for _, m := range status.Models {
		if m.Error != "" {
			fmt.Fprintf(w, "%s failed: %s\n", m.Name, m.Error)
		}
	}
	for _, finding := range status.Findings {
		fmt.Fprintf(w, "%s: %s\n", finding.Severity, finding.Summary)
	}
}

func printTransitions(w io.Writer, models []admin.Model, now time.Time) {
	var rows []table.Row
	for _, m := range models {
		for i, change := range m.History {
			end := now
			if i+1 < len(m.History) {
				end = m.History[i+1].At
			}
			reason, _, _ := strings.Cut(cmp.Or(change.Reason, "-"), "\n")
			rows = append(rows, table.Row{m.Name, change.At.Local().Format(time.DateTime), change.State, stateTime(end.Sub(change.At)), reason})
		}
	}
	printTable(w, table.Row{"NAME", "AT", "STATE", "FOR", "REASON"}, rows)
}

// stateTime writes a duration in its two largest units. The server's clock may
// be ahead of ours, so it may be negative.
func stateTime(d time.Duration) string {
	seconds := int(d.Seconds())
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", max(d, 0).Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", seconds)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	case d < 24*time.Hour:
		return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
	}
	return fmt.Sprintf("%dd%02dh", seconds/86400, seconds/3600%24)
}
