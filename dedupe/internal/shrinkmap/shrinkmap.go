// Package shrinkmap has a map that frees memory as it empties. A Go map keeps the memory of
// its largest size, which after a flood would be heap that the memory store's cap does not count.
package shrinkmap

import "maps"

// minPeak is the size up to which a map is too small to be worth copying.
const minPeak = 32

// Map is a Go map that is copied to a new one when it has lost half of its entries.
// It is not safe for concurrent use, and its zero value is empty.
type Map[K comparable, V any] struct {
	entries map[K]V
	peak    int // The most entries since the last copy.
}

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return len(m.entries) }

// Get returns the value of key, or the zero V if there is none.
func (m *Map[K, V]) Get(key K) V { return m.entries[key] }

// Set adds or replaces the value of key.
func (m *Map[K, V]) Set(key K, value V) {
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
	m.peak = max(m.peak, len(m.entries))
}

// Delete removes key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	delete(m.entries, key)
	if m.peak > minPeak && len(m.entries) < m.peak/2 {
		// maps.Clone would keep the old size.
		m.entries, m.peak = maps.Collect(maps.All(m.entries)), len(m.entries)
	}
}
