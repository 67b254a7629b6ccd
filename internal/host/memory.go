package host

import (
	"fmt"
	"os"

	"github.com/shirou/gopsutil/v4/mem"
)

// Memory is RAM and swap, in bytes.
type Memory struct {
	Total     int64
	Available int64 // what can be taken without swapping; file cache counts as free
	Limited   bool  // a container's limit sets Total, not the machine
	SwapTotal int64
	SwapUsed  int64
}

// ReadMemory reads the memory that this process may use now.
func ReadMemory() (Memory, error) {
	ram, err := mem.VirtualMemory()
	if err != nil {
		return Memory{}, fmt.Errorf("reading the machine's memory: %w", err)
	}
	m := Memory{Total: int64(ram.Total), Available: int64(ram.Available)}
	if swap, err := mem.SwapMemory(); err == nil {
		m.SwapTotal = int64(swap.Total)
		m.SwapUsed = int64(swap.Used)
	}
	return limitMemory(os.DirFS("/"), m), nil
}
