//go:build unix

package host

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestNVIDIADriver(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for _, c := range []struct {
		table, query string
		want         Driver
	}{
		{
			"| NVIDIA-SMI 535.54.03   Driver Version: 535.54.03   CUDA Version: 12.2 |", `printf '7.5, Tesla T4\r\n8.6, NVIDIA A10\r\n'`,
			Driver{"535.54.03", "12.2", []Card{{"Tesla T4", "7.5"}, {"NVIDIA A10", "8.6"}}},
		},
		{
			"| NVIDIA-SMI 610.43.02   KMD Version: 610.43.02   CUDA UMD Version: 13.3 |", "echo '12.0, NVIDIA GeForce RTX 5060'",
			Driver{"610.43.02", "13.3", []Card{{"NVIDIA GeForce RTX 5060", "12.0"}}},
		},
		{
			"| NVIDIA-SMI 470.256.02   Driver Version: 470.256.02   CUDA Version: 11.4 |", "echo 'not a valid field to query'; exit 2",
			Driver{Version: "470.256.02", CUDA: "11.4"},
		},
	} {
		script := "#!/bin/sh\n[ $# = 0 ] && { echo '" + c.table + "'; exit; }\n" + c.query
		if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
		got, err := NVIDIADriver(t.Context())
		if diff := cmp.Diff(c.want, got); diff != "" || err != nil {
			t.Errorf("%v\n%s", err, diff)
		}
	}
}
