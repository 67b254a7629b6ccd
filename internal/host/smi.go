package host

import (
	"regexp"
	"slices"
	"strings"
)

var (
	gpuHeading = regexp.MustCompile(`^GPU ([0-9A-Fa-f]+:[0-9A-Fa-f]+:[0-9A-Fa-f]+\.[0-9A-Fa-f])$`)
	// The two rows of a card in the plain table.
	tableName  = regexp.MustCompile(`^\|\s*\d+\s+(\S.*?)\s+(?:On|Off|WDDM|TCC|MCDM|N/A)\s*\|\s*([0-9A-Fa-f]+:[0-9A-Fa-f:.]+)\s`)
	tableUsage = regexp.MustCompile(`^\|\s*\S+\s+(?:(\d+)C|N/A).*\|\s*(\d{1,9})MiB\s*/\s*(\d{1,9})MiB\s*\|\s*(?:(\d+)%)?`)
	// The other reasons, such as Idle, are no fault.
	throttleReasons = []string{
		"SW Power Cap", "HW Slowdown", "HW Thermal Slowdown", "HW Power Brake Slowdown", "SW Thermal Slowdown",
	}
)

// ParseGPUs reads the output of "nvidia-smi -q", or the plain table, which shows
// neither throttling nor a licence. It does not rely on indentation, which a
// pasted report has often lost.
func ParseGPUs(report string) []GPU {
	var gpus []GPU
	var section string
	for i, line := range strings.Split(report, "\n") {
		line = strings.TrimSpace(line)
		if heading := gpuHeading.FindStringSubmatch(line); heading != nil {
			gpus = append(gpus, GPU{Bus: heading[1], Line: i + 1})
			section = ""
			continue
		}
		if row := tableName.FindStringSubmatch(line); row != nil {
			gpus = append(gpus, GPU{Name: row[1], Bus: row[2], Line: i + 1})
			continue
		}
		key, value, isField := strings.Cut(line, ":")
		switch {
		case line == "" || len(gpus) == 0:
		case line[0] == '|':
			if g := &gpus[len(gpus)-1]; g.Line == i { // the row just below its name
				g.setUsage(tableUsage.FindStringSubmatch(line))
			}
		case isField:
			gpus[len(gpus)-1].set(section, strings.TrimSpace(key), Reading{Text: strings.TrimSpace(value), Line: i + 1})
		default:
			section = line
		}
	}
	return gpus
}

func (g *GPU) set(section, key string, value Reading) {
	amount, _, _ := strings.Cut(value.Text, " ")
	n := max(0, min(number(amount), 1<<31-1))
	switch {
	case key == "Product Name" && g.Name == "": // a vGPU's licence has a product name too
		g.Name = value.Text
		g.Line = value.Line
	case key == "GPU UUID":
		g.UUID = value.Text
	case key == "Virtualization Mode":
		g.Mode = value.Text
	case key == "License Status" && value.Text != "N/A":
		g.Licence = value
	case key == "GPU Current Temp":
		g.Temperature = int(n)
	case value.Text == "Active" && slices.Contains(throttleReasons, key):
		g.Throttles = append(g.Throttles, Reading{Text: key, Line: value.Line})
	case section == "FB Memory Usage" && key == "Total":
		g.Total = n << 20
	case section == "FB Memory Usage" && key == "Free":
		g.Free = n << 20
	case section == "Utilization" && strings.EqualFold(key, "GPU"):
		g.Utilization = int(n)
	case section == "Clocks" && key == "SM":
		g.Clock = int(n)
	case section == "Max Clocks" && key == "SM":
		g.MaxClock = int(n)
	}
}

func (g *GPU) setUsage(row []string) {
	if row == nil {
		return
	}
	g.Temperature = int(number(row[1]))
	g.Utilization = int(number(row[4]))
	g.Total = number(row[3]) << 20
	g.Free = max(0, g.Total-number(row[2])<<20)
}
