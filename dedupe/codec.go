package dedupe

import (
	"bytes"
	"encoding/json"
)

// Codec turns a result into the bytes that are stored, and back. Records outlive a
// deploy, so Decode must read what earlier versions of the program wrote.
type Codec[T any] interface {
	// Append adds the encoding of value to dst and returns the result, as the append function does.
	// It must keep no reference to dst or to value.
	Append(dst []byte, value T) ([]byte, error)
	// Decode returns the value that data encodes. It must not change data or keep a reference to it.
	Decode(data []byte) (T, error)
}

// JSON is a Codec that uses encoding/json, so a replay has only a value's exported fields.
// A number in a value of type any replays as a json.Number, since a float64 would lose digits.
type JSON[T any] struct{}

// Append implements Codec.
func (JSON[T]) Append(dst []byte, value T) ([]byte, error) {
	encoded, err := json.Marshal(value)
	return append(dst, encoded...), err
}

// Decode implements Codec.
func (JSON[T]) Decode(data []byte) (T, error) {
	var value T
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return value, err
}

// Raw is a Codec that stores a string or a byte slice as it is. An empty slice replays as nil.
type Raw[T ~string | ~[]byte] struct{}

// Append implements Codec.
func (Raw[T]) Append(dst []byte, value T) ([]byte, error) { return append(dst, value...), nil }

// Decode implements Codec.
func (Raw[T]) Decode(data []byte) (T, error) {
	if len(data) == 0 {
		data = nil
	}
	return T(bytes.Clone(data)), nil
}
