package install

import "strings"

// Release is the official build that gets installed: the binaries of llama.cpp v1.1.0.
// Everything in this file, and the kernels in cuda.go, must change with it.
const Release = "b12774"

const (
	downloadsURL = "https://github.com/ggml-org/llama.cpp/releases/download/" + Release + "/"
	listingURL   = "https://api.github.com/repos/ggml-org/llama.cpp/releases/tags/" + Release
)

// Variants are the kinds of official build. On Apple silicon "cpu" has Metal.
var Variants = []string{"cpu", "cuda-12", "cuda-13", "rocm", "vulkan"}

// variant is one build of the release.
type variant struct {
	os, arch string
	kind     string  // one of Variants
	name     string  // as in its archive's name; only the release's listing can fill in a "*"
	glibc    version // the oldest that it runs on
	cuda     version // the toolkit that compiled it
}

// What programs made on these systems ask of glibc, which is a little less than the systems have.
var (
	ubuntu2204 = version{2, 34}
	ubuntu2404 = version{2, 38}
)

var variants = []variant{
	{os: "darwin", arch: "amd64", kind: "cpu", name: "macos-x64"},
	{os: "darwin", arch: "arm64", kind: "cpu", name: "macos-arm64"},

	{os: "linux", arch: "amd64", kind: "cpu", name: "ubuntu-x64", glibc: ubuntu2204},
	{os: "linux", arch: "amd64", kind: "cuda-12", name: "ubuntu-cuda-12.8-x64", glibc: ubuntu2404, cuda: version{12, 8}},
	{os: "linux", arch: "amd64", kind: "cuda-13", name: "ubuntu-cuda-13.5-x64", glibc: ubuntu2404, cuda: version{13, 5}},
	{os: "linux", arch: "amd64", kind: "rocm", name: "ubuntu-rocm-*-x64", glibc: ubuntu2204},
	{os: "linux", arch: "amd64", kind: "vulkan", name: "ubuntu-vulkan-x64", glibc: ubuntu2204},
	{os: "linux", arch: "arm64", kind: "cpu", name: "ubuntu-arm64", glibc: ubuntu2404},
	{os: "linux", arch: "arm64", kind: "cuda-13", name: "ubuntu-cuda-13.5-arm64", glibc: ubuntu2404, cuda: version{13, 5}},
	{os: "linux", arch: "arm64", kind: "vulkan", name: "ubuntu-vulkan-arm64", glibc: ubuntu2404},

	{os: "windows", arch: "amd64", kind: "cpu", name: "win-cpu-x64"},
	{os: "windows", arch: "amd64", kind: "cuda-12", name: "win-cuda-12.4-x64", cuda: version{12, 4}},
	{os: "windows", arch: "amd64", kind: "cuda-13", name: "win-cuda-13.5-x64", cuda: version{13, 5}},
	{os: "windows", arch: "amd64", kind: "rocm", name: "win-rocm-*-x64"},
	{os: "windows", arch: "amd64", kind: "vulkan", name: "win-vulkan-x64"},
	{os: "windows", arch: "arm64", kind: "cpu", name: "win-cpu-arm64"},
	{os: "windows", arch: "arm64", kind: "cuda-13", name: "win-cuda-13.5-arm64", cuda: version{13, 5}},
}

// pinned are the archives that need no look-up in GitHub's rate-limited API.
var pinned = []asset{
	{"llama-b12774-bin-macos-arm64.tar.gz", 16_889_601, "sha256:70311c4751ed3221e63f47769327dd088d7400f76dcfb81c66ec843db165814d"},
	{"llama-b12774-bin-macos-x64.tar.gz", 12_619_002, "sha256:0368e3dbdae70065a928c130aa235efc84090bb7817c3267998f00df4e6ed862"},
	{"llama-b12774-bin-ubuntu-arm64.tar.gz", 19_014_279, "sha256:068e15b27cfaf2733855c313baad26fbce84952cbb770500e806073c41aa4214"},
	{"llama-b12774-bin-ubuntu-vulkan-x64.tar.gz", 37_166_104, "sha256:75b7044df1232bd5bc78ffc753f14a5a44d9f3b5c67228b6103705c57084d02d"},
	{"llama-b12774-bin-ubuntu-x64.tar.gz", 23_454_685, "sha256:ab5837cca2317cfb7ecb5f85b550934e7355cd9df74cdde6e106581457034dbb"},
	{"llama-b12774-bin-win-cpu-arm64.zip", 13_357_105, "sha256:0ba8524390eee562ce196a5a901ea26cc4af1ea539b932fef0e91f4a5f7c8b3c"},
	{"llama-b12774-bin-win-cpu-x64.zip", 25_288_075, "sha256:44b70b20f3374eec3d16a002beceefef33cc3565678caeb3eea5f6cacba61836"},
	{"llama-b12774-bin-win-cuda-12.4-x64.zip", 357_985_904, "sha256:7c2f8e99f7ffe244e5cba92e6c2b65f1d04fbabe8d4eb304d3fa200778ccf8f3"},
	{"cudart-llama-bin-win-cuda-12.4-x64.zip", 391_443_627, "sha256:8c79a9b226de4b3cacfd1f83d24f962d0773be79f1e7b75c6af4ded7e32ae1d6"},
	{"llama-b12774-bin-win-vulkan-x64.zip", 39_160_850, "sha256:d29a16265d26ef7598209caaf1a544cbfa6abe2858c24b0ce4ae6bff87a76f22"},
}

const archivePrefix = "llama-" + Release + "-bin-"

func (v variant) isCUDA() bool { return strings.HasPrefix(v.kind, "cuda") }

func (v variant) extension() string {
	if v.os == "windows" {
		return ".zip"
	}
	return ".tar.gz"
}

// archives names the build's archive, and then CUDA's runtime if it needs that.
func (v variant) archives() []string {
	server := archivePrefix + v.name + v.extension()
	switch {
	case !v.isCUDA():
		return []string{server}
	case v.os == "windows":
		return []string{server, "cudart-llama-bin-" + v.name + v.extension()}
	}
	return []string{server, "cudart-" + server}
}
