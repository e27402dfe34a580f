//go:build unix && !linux

package testserver

import "syscall"

func dieWithParent(*syscall.SysProcAttr) {}
