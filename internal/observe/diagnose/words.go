package diagnose

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// plural writes "1 request" or "1,200 requests".
func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(n) + " " + noun
}

func grouped(n int) string { return humanize.Comma(int64(n)) }

func timesText(n int) string {
	switch n {
	case 1:
		return "once"
	case 2:
		return "twice"
	}
	return plural(n, "time")
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func sizeText(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

// durationText writes seconds as precisely as a sentence needs them.
func durationText(seconds float64) string {
	whole := int(seconds + 0.5)
	switch {
	case seconds < 0.1:
		return fmt.Sprintf("%.0f ms", 1000*seconds)
	case seconds < 1:
		return fmt.Sprintf("%.2f s", seconds)
	case seconds < 20:
		return fmt.Sprintf("%.1f s", seconds)
	case whole < 120:
		return fmt.Sprintf("%d s", whole)
	case whole < 3600:
		return fmt.Sprintf("%d min %d s", whole/60, whole%60)
	}
	return fmt.Sprintf("%d h %d min", whole/3600, whole%3600/60)
}

// speedText writes the tokens a second that go with the seconds for one token.
func speedText(perToken float64) string {
	if speed := 1 / perToken; speed < 20 {
		return fmt.Sprintf("%.1f", speed)
	}
	return fmt.Sprintf("%.0f", 1/perToken)
}

// because appends a reason, where there is one.
func because(detail string) string {
	if detail == "" {
		return ""
	}
	return ": " + detail
}
