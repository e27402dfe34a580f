package dedupe

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
)

// Format is the version of the way in which a record's ID, fingerprint and outcome are
// computed and encoded. A store keeps it with each record.
const Format = 1

// Key names one piece of work. Its parts are compared exactly.
type Key struct {
	// Caller scopes the key to one tenant, so that no tenant sees another's result.
	Caller string
	// Method names the kind of work.
	Method string
	// Name is the idempotency key that the caller chose.
	Name string
}

// ID is the address of a record: the SHA-256 of its Key's Bytes.
type ID [sha256.Size]byte

// Fingerprint identifies a request, so that a key cannot be reused for another one.
// Use sha256.Sum256 over an encoding of the request that never varies.
type Fingerprint [sha256.Size]byte

// ID returns the address of the key's record.
func (k Key) ID() ID {
	var buf [192]byte // Most keys fit, and then need no allocation.
	return sha256.Sum256(k.append(buf[:0]))
}

// Bytes encodes the key for a Store to keep. Caller, Method and Name follow each other,
// each with its length before it as a varint.
func (k Key) Bytes() []byte {
	return k.append(make([]byte, 0, k.size()+6))
}

// ParseKey reverses Key.Bytes.
func ParseKey(b []byte) (Key, error) {
	var parts [3]string
	for i := range parts {
		length, n := binary.Uvarint(b)
		if n <= 0 || length > uint64(len(b)-n) {
			return Key{}, errors.New("dedupe: a stored key is cut short")
		}
		parts[i], b = string(b[n:n+int(length)]), b[n+int(length):]
	}
	if len(b) > 0 {
		return Key{}, errors.New("dedupe: a stored key has more than three parts")
	}
	return Key{Caller: parts[0], Method: parts[1], Name: parts[2]}, nil
}

func (k Key) size() int { return len(k.Caller) + len(k.Method) + len(k.Name) }

func (k Key) append(b []byte) []byte {
	for _, part := range [...]string{k.Caller, k.Method, k.Name} {
		b = append(binary.AppendUvarint(b, uint64(len(part))), part...)
	}
	return b
}
