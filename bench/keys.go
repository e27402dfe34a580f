package main

import (
	"encoding/hex"
	"math/rand/v2"
)

// keys lie end to end in one string. Reading one allocates nothing, and the
// collector has nothing to scan.
type keys struct {
	all   string
	width int
}

// randomKeys returns the same n keys, of an even width, on every call.
func randomKeys(n, width int) keys {
	raw := make([]byte, n*width/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(raw) // It never fails.
	return keys{all: hex.EncodeToString(raw), width: width}
}

func (k keys) at(i int) string { return k.all[i*k.width:][:k.width] }
