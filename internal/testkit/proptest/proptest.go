// Package proptest checks properties with rapid, on the same cases in every run.
// To search further, pass another seed and more checks:
//
//	go test ./limiter -rapid.seed=$RANDOM -rapid.checks=100000
package proptest

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// Check is rapid.Check with a fixed seed, unless the command line gives one. It is not for parallel tests.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}
