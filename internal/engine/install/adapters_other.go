//go:build !windows

package install

func displayAdapters() []string { return nil }
