package testengine

import "testing"

func TestTheEngineIsRealAndKnown(t *testing.T) {
	Essential(t)
	build := Build(t)
	t.Logf("%s: %s, from %s, with %v", build.Path, build.ID, build.Source, build.CPUFeatures)
	for _, flag := range []string{"-m", "--kv-unified", "--no-kv-unified", "--cache-ram", "-lv"} {
		if !build.Has(flag) {
			t.Errorf("it has no %s", flag)
		}
	}
	if build.Has("--no-such-flag") || build.CPUFeatures == nil || build.ID == "" {
		t.Errorf("the probe went wrong: %+v", build)
	}
}
