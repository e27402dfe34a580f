//go:build !linux

package main

import "errors"

// isolate does nothing here, so only GOMAXPROCS holds the child to one core.
func (*turn) isolate(child) error { return nil }

func (*turn) fillOwnCPUs() error { return errors.ErrUnsupported }
