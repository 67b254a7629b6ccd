package host

import (
	"context"
	"regexp"
	"strings"
)

// Driver is NVIDIA's driver. An empty field is one that it does not report.
type Driver struct {
	Version string // such as "580.65.06"
	CUDA    string // the newest CUDA version that it supports, such as "13.0"
	Cards   []Card
}

// Card is an NVIDIA card and its generation.
type Card struct {
	Name       string
	Capability string // its compute capability, such as "8.9"
}

// The labels changed with driver 610.
var (
	driverVersion = regexp.MustCompile(`(?:Driver|KMD) Version\s*:\s*(\d[\d.]*)`)
	driverCUDA    = regexp.MustCompile(`CUDA (?:UMD )?Version\s*:\s*(\d+\.\d+)`)
	cardRow       = regexp.MustCompile(`(?m)^(\d+\.\d+), (.+)$`)
)

// NVIDIADriver asks nvidia-smi about the driver. Without that program it
// returns the zero Driver, and no error.
func NVIDIADriver(ctx context.Context) (Driver, error) {
	table, err := nvidiaSMI(ctx)
	if err != nil {
		return Driver{}, err
	}
	var driver Driver
	if match := driverVersion.FindStringSubmatch(table); match != nil {
		driver.Version = match[1]
	}
	if match := driverCUDA.FindStringSubmatch(table); match != nil {
		driver.CUDA = match[1]
	}
	// An old driver refuses this question, and its version is answer enough.
	rows, _ := nvidiaSMI(ctx, "--query-gpu=compute_cap,name", "--format=csv,noheader")
	for _, row := range cardRow.FindAllStringSubmatch(rows, -1) {
		driver.Cards = append(driver.Cards, Card{Name: strings.TrimSpace(row[2]), Capability: row[1]})
	}
	return driver, ctx.Err()
}
