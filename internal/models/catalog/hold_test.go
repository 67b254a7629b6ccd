package catalog

import "testing"

func TestHeldFilesOutliveTheirName(t *testing.T) {
	home := t.TempDir()
	server, command := must(Open(home, "")), must(Open(home, ""))
	must(createFrom(command, "m", llama("old")))
	old, release, err := server.Hold("m")
	check(err)
	_, releaseOther, err := server.Hold("m")
	check(err)

	replaced := must(createFrom(command, "m", llama("new")))
	check(command.Sweep())
	release()
	if !exists(old.Weights) {
		t.Fatal("the weights were deleted under a request")
	}
	releaseOther()
	if exists(old.Weights) || !exists(replaced.Weights) {
		t.Errorf("afterwards, the old weights exist: %v; the new ones: %v", exists(old.Weights), exists(replaced.Weights))
	}
}
