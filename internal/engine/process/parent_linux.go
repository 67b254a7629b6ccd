package process

import "syscall"

// dieWithParent stands in for the guard in a container without a shell. It
// covers the child alone.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
