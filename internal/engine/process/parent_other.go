//go:build unix && !linux

package process

import "syscall"

// dieWithParent has nothing to offer here, but these systems always have a shell.
func dieWithParent(*syscall.SysProcAttr) {}
