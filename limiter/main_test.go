package limiter

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must unwraps a result that the test's own input makes certain.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// drain calls take until it fails, and returns how often it succeeded.
func drain(take func() bool) (n int) {
	for take() {
		n++
	}
	return n
}
