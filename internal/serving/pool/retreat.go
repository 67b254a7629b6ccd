package pool

import (
	"maps"

	"github.com/evenpace/evenpace/internal/serving/placement"
)

// gpuShares are the parts of its room on the GPUs that a model gets, load after failed load.
var gpuShares = []float64{1, 0.8, 0.5, 0.25, 0}

// retreat is what a model has given up because its loads failed: our estimate may
// be wrong, and other programs take memory at any time.
type retreat struct {
	alone     bool // no other model stays resident
	smallPool bool
	gpuStep   int // in gpuShares
	maxWindow int // zero is no limit
}

// next gives up one more thing after a failed load, and reports whether there was
// any. Where the cause is not known to be memory, only a grown window is suspect.
func (r *retreat) next(failed placement.Plan, outOfMemory, othersResident bool) bool {
	switch {
	case outOfMemory && othersResident && !r.alone:
		r.alone = true
	case outOfMemory && failed.KVTokens > failed.Window && !r.smallPool:
		r.smallPool = true
	case outOfMemory && failed.Memory.VRAM > 0 && failed.Window > 0 && r.gpuStep+1 < len(gpuShares):
		r.gpuStep++
	case failed.Window > failed.MinWindow:
		r.maxWindow = max(failed.Window/2, failed.MinWindow)
		r.gpuStep = 0 // a smaller window may fit there again
	default:
		return false
	}
	return true
}

func (r retreat) apply(request *placement.Request) {
	request.SmallPool = r.smallPool
	if r.maxWindow > 0 {
		request.MaxWindow = r.maxWindow
	}
	request.Capacity = maps.Clone(request.Capacity)
	for id, bytes := range request.Capacity.GPUs() {
		request.Capacity[id] = int64(float64(bytes) * gpuShares[r.gpuStep])
	}
}
