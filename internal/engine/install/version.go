package install

import (
	"cmp"
	"fmt"
)

// version is that of glibc or CUDA, or a compute capability. Zero means unknown.
type version struct{ major, minor int }

func parseVersion(text string) version {
	var v version
	if _, err := fmt.Sscanf(text, "%d.%d", &v.major, &v.minor); err != nil {
		return version{}
	}
	return v
}

func (v version) known() bool { return v != version{} }

func (v version) before(other version) bool {
	return cmp.Or(cmp.Compare(v.major, other.major), cmp.Compare(v.minor, other.minor)) < 0
}

func (v version) String() string { return fmt.Sprintf("%d.%d", v.major, v.minor) }
