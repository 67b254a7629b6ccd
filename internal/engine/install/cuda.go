package install

import (
	"fmt"
	"slices"

	"github.com/evenpace/evenpace/internal/host"
)

// firstDriver is the oldest NVIDIA driver of a CUDA version.
var firstDriver = map[version]string{{12, 0}: "525", {12, 4}: "551.78", {12, 8}: "570", {13, 0}: "580"}

// hasKernels reports whether a build holds machine code for a compute
// capability. For the others it holds PTX, which the driver must compile. These
// are the defaults of llama.cpp's ggml/src/ggml-cuda/CMakeLists.txt.
func hasKernels(toolkit, capability version) bool {
	switch capability {
	case version{8, 6}, version{8, 9}:
		return true
	case version{12, 0}:
		return !toolkit.before(version{12, 8})
	case version{12, 1}:
		return !toolkit.before(version{12, 9})
	}
	return false
}

func hasAllKernels(toolkit version, cards []host.Card) bool {
	return !slices.ContainsFunc(cards, func(card host.Card) bool { return !hasKernels(toolkit, parseVersion(card.Capability)) })
}

// checkCUDA says why a build from this toolkit cannot use every card. Machine
// code runs on any driver of the toolkit's major version, but PTX only on one
// that is as new as the toolkit.
func checkCUDA(toolkit version, driver host.Driver) error {
	oldestCard := version{5, 0}
	if toolkit.major >= 13 {
		oldestCard = version{7, 5}
	}
	needed := version{toolkit.major, 0}
	reason := ""
	for _, card := range driver.Cards {
		capability := parseVersion(card.Capability)
		if capability.before(oldestCard) {
			return fmt.Errorf("it needs compute capability %s or later, and the %s has %s", oldestCard, card.Name, capability)
		}
		if !hasKernels(toolkit, capability) {
			needed = toolkit
			reason = "on the " + card.Name + " "
		}
	}
	supported := parseVersion(driver.CUDA)
	if !supported.known() || !supported.before(needed) {
		return nil
	}
	wanted := "an NVIDIA driver for CUDA " + needed.String()
	if first := firstDriver[needed]; first != "" {
		wanted = fmt.Sprintf("NVIDIA driver %s or later (CUDA %s)", first, needed)
	}
	return fmt.Errorf("%sit needs %s, and driver %s has CUDA %s: update the driver", reason, wanted, driver.Version, supported)
}

// cudaKinds orders the CUDA builds. The newer is first where the driver is as
// new as it is, or where it alone has machine code for the cards.
func cudaKinds(m machine, driver host.Driver) []string {
	older, hasOlder := m.variant("cuda-12")
	newer, _ := m.variant("cuda-13")
	supported := parseVersion(driver.CUDA)
	switch {
	case !hasOlder:
		return []string{"cuda-13"}
	case !supported.known():
		return []string{"cuda-12"} // a second guess would be another large download
	case !supported.before(newer.cuda):
		return []string{"cuda-13", "cuda-12"}
	case hasAllKernels(newer.cuda, driver.Cards) && !hasAllKernels(older.cuda, driver.Cards):
		return []string{"cuda-13", "cuda-12"}
	}
	return []string{"cuda-12", "cuda-13"}
}
