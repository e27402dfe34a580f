// Package doubt tells which errors leave it open whether the work took effect.
package doubt

import (
	"context"
	"errors"
	"slices"
)

// In reports whether work that ended in err may have taken effect: the tree of err holds
// a timeout, a cancellation, or an error whose method InDoubt says so. It looks at every
// error in the tree, where errors.As would stop at the first of each kind.
func In(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || says(err)
}

func says(err error) bool {
	if e, ok := err.(interface{ InDoubt() bool }); ok && e.InDoubt() {
		return true
	}
	if e, ok := err.(interface{ Timeout() bool }); ok && e.Timeout() {
		return true
	}
	switch e := err.(type) { //nolint:errorlint // This walks the tree itself.
	case interface{ Unwrap() error }:
		return says(e.Unwrap())
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(e.Unwrap(), says)
	}
	return false
}
