package testserver

import "syscall"

// dieWithParent ends the server if the test binary dies without stopping it.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
