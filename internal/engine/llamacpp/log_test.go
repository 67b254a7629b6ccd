package llamacpp

import (
	"errors"
	"strings"
	"testing"

	"github.com/evenpace/evenpace/internal/models/catalog"
)

// These endings cannot be had from the engine at will, and GPUs not at all.
func TestTheLogExplainsAnEnding(t *testing.T) {
	for _, c := range []struct{ output, exit, want, never string }{
		{
			"0.00.1 E ggml_backend_cuda_buffer_type_alloc_buffer: allocating 9000 MiB: cudaMalloc failed: out of memory\n0.00.2 E srv main: exiting\n",
			"exit status 1", `"allocating 9000 MiB: cudaMalloc failed: out of memory": there is not enough memory`, "exiting",
		},
		{
			"/build/src/common.cpp:1456: failed to remove sequence 0\n0.09.1 I slot launch_slot_: id 0 | task 7 | processing task\n",
			"signal: aborted", `"common.cpp:1456: failed to remove sequence 0"`, "/build",
		},
		{"0.09.1 E srv send_error: task id = 3, error: cannot parse: my secret\n", "signal: killed", "ran out of memory", "secret"},
	} {
		var l log
		for piece := range strings.SplitAfterSeq(c.output, " ") {
			_, _ = l.Write([]byte(piece))
		}
		if got := l.explain(errors.New(c.exit)).Error(); !strings.Contains(got, c.want) || strings.Contains(got, c.never) {
			t.Error(got)
		}
	}
}

func TestTheLogShowsWhatIsOnEachDevice(t *testing.T) {
	header := catalog.Header{InputBytes: 100 << 20, GPUWeightBytes: 1000 << 20}
	for name, c := range map[string]struct {
		lines string
		taken int64 // MiB
		share float64
	}{
		"no device": {"CPU_Mapped model buffer size = 1100.00 MiB", 0, 0},
		"wholly": {`CPU_Mapped model buffer size = 100.00 MiB
			CUDA0 model buffer size = 990.00 MiB
			CUDA0 KV buffer size = 30.00 MiB
			CUDA0 KV buffer size = 20.00 MiB
			CUDA_Host compute buffer size = 9.00 MiB
			CUDA0 compute buffer size = 70.00 MiB
			CUDA0 compute buffer size = 60.00 MiB`, 1100, 1},
		"experts on the CPU, and a draft": {`CPU_Mapped model buffer size = 1090.00 MiB
			CUDA0 model buffer size = 250.00 MiB
			offloaded 5/5 layers to GPU
			CUDA0 model buffer size = 50.00 MiB`, 300, 0.25},
	} {
		l := newLog()
		_, _ = l.Write([]byte("0.01.2 I load_tensors: offloaded 33/33 layers to GPU\r\n" + c.lines + "\n"))
		account := l.load()
		taken, share := measure(account.buffers, []string{"CUDA0"}, header)
		if taken["CUDA0"] != c.taken<<20 || share != c.share || account.layers != 33 {
			t.Errorf("%s: %v, a share of %v: %+v", name, taken, share, account)
		}
	}
}

func TestIntegratedGPUsAreKnownByName(t *testing.T) {
	for want, names := range map[bool][]string{
		true: {
			"Apple M3 Pro", "Intel(R) UHD Graphics 770", "Intel(R) Iris(R) Xe Graphics", "Intel(R) Arc(TM) Graphics", "Intel(R) Graphics (RPL-S)",
			"Intel(R) Arc(TM) 140V GPU (16GB)", "AMD Radeon(TM) Graphics", "AMD Radeon 780M (RADV PHOENIX)", "Radeon 8060S Graphics", "NVIDIA GB10",
		},
		false: {
			"NVIDIA GeForce RTX 4060 Laptop GPU", "AMD Radeon RX 7900 XTX (RADV NAVI31)", "AMD Radeon RX 6800M", "Radeon RX Vega",
			"Intel(R) Arc(TM) A770 Graphics", "Intel(R) Arc(TM) B580 Graphics", "AMD Radeon Pro 5500M", "127.0.0.1:50052",
		},
	} {
		for _, name := range names {
			if integrated.MatchString(name) != want {
				t.Errorf("%s: integrated is %v", name, !want)
			}
		}
	}
}
