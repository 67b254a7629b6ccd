package cli

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/evenpace/evenpace/internal/serving/fit"
	"github.com/evenpace/evenpace/internal/serving/placement"
)

func printFit(w io.Writer, r fit.Report) {
	title := fmt.Sprintf("%s (%s, %s)", r.Model, r.Quantization, humanize.Bytes(uint64(r.Size)))
	if r.Fits {
		fmt.Fprintf(w, "%s fits, %s.\n\n", title, r.Place())
		printFitPlan(w, r)
	} else {
		fmt.Fprintf(w, "%s does not fit.\n%s.\n", title, r.Reason)
	}
	if len(r.Quantizations) > 1 {
		fmt.Fprintln(w)
		printQuantizations(w, r)
	}
	if r.Converted {
		fmt.Fprintln(w, "\nThese are safetensors, so the sizes after conversion are estimated from config.json.")
	}
}

func printFitPlan(w io.Writer, r fit.Report) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(w, "  %-21s"+format+"\n", append([]any{label}, args...)...)
	}
	line("window at the start", "%s tokens", humanize.Comma(int64(r.Window)))
	most := humanize.Comma(int64(r.MaxWindow)) + " tokens"
	if r.MaxWindow < r.TrainedWindow {
		most += "; it was trained for " + humanize.Comma(int64(r.TrainedWindow))
	}
	line("window at most", "%s", most)
	if r.GPUWindow > 0 {
		line("wholly on the GPU", "up to %s tokens", humanize.Comma(int64(r.GPUWindow)))
	}
	line("slots", "%d", r.Slots)
	for _, gpu := range r.GPUs {
		if bytes := r.Devices[gpu.ID]; bytes > 0 {
			line(gpu.ID, "%s of %s (%s)", memorySize(bytes), memorySize(gpu.Total), gpu.Name)
		} else if r.HasGPU && r.GPUShare == 0 {
			line(gpu.ID, "unused, with %s of %s free (%s)", memorySize(gpu.Free), memorySize(gpu.Total), gpu.Name)
		}
	}
	ram := memorySize(r.Devices[placement.RAM])
	if r.SharedMemory && r.GPUShare > 0 {
		ram += ", with the GPU's part"
	}
	line("RAM", "%s", ram)
}

// memorySize keeps the decimal that tells a nearly full card from a full one.
func memorySize(bytes int64) string {
	if bytes < 1<<30 {
		return humanize.IBytes(uint64(bytes))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}

func printQuantizations(w io.Writer, r fit.Report) {
	var rows []table.Row
	for _, q := range r.Quantizations {
		share, onGPU, most := "-", "-", "does not fit"
		if q.Fits {
			share = fmt.Sprintf("%.0f%%", math.Floor(100*q.GPUShare))
			most = fmt.Sprint(q.MaxWindow)
		}
		if q.GPUWindow > 0 {
			onGPU = fmt.Sprint(q.GPUWindow)
		}
		var notes []string
		if q.Model == r.Model {
			notes = append(notes, "asked for")
		}
		if q.Model == r.Best {
			notes = append(notes, "best")
		}
		row := table.Row{q.Quantization, humanize.Bytes(uint64(q.Size)), most}
		if r.HasGPU {
			row = append(row, onGPU, share)
		}
		rows = append(rows, append(row, strings.Join(notes, ", ")))
	}
	header := table.Row{"QUANTIZATION", "SIZE", "MAX WINDOW"}
	if r.HasGPU {
		header = append(header, "GPU WINDOW", "GPU SHARE")
	}
	printTable(w, header, rows)
	if r.Best == "" {
		fmt.Fprintln(w, "\nNone of these fits: take a smaller model.")
		return
	}
	fmt.Fprintf(w, "\nBest here: %s.\n  evenpace pull %s\n", r.BestReason, r.Best)
}
