package dedupe

// sparseMap is a map for a shard, which seldom holds more than one entry. That one is
// kept beside the shard's lock, so using it touches no other shared memory.
type sparseMap[K comparable, V interface {
	comparable
	is(key K) bool
}] struct {
	first V
	rest  map[K]V
}

// get returns the zero V if there is no entry.
func (m *sparseMap[K, V]) get(key K) (none V) {
	if m.first != none && m.first.is(key) {
		return m.first
	}
	if len(m.rest) == 0 {
		return none
	}
	return m.rest[key]
}

// add takes a key that is not there.
func (m *sparseMap[K, V]) add(key K, value V) {
	var none V
	switch {
	case m.first == none:
		m.first = value
	case m.rest == nil:
		m.rest = map[K]V{key: value}
	default:
		m.rest[key] = value
	}
}

// remove reports whether value was there.
func (m *sparseMap[K, V]) remove(key K, value V) bool {
	var none V
	switch {
	case m.first == value:
		m.first = none
	case m.rest[key] == value:
		delete(m.rest, key)
	default:
		return false
	}
	return true
}

func (m *sparseMap[K, V]) len() int {
	var none V
	if m.first == none {
		return len(m.rest)
	}
	return len(m.rest) + 1
}

// all yields the values. The loop may remove them.
func (m *sparseMap[K, V]) all(yield func(V) bool) {
	var none V
	if m.first != none && !yield(m.first) {
		return
	}
	for _, value := range m.rest {
		if !yield(value) {
			return
		}
	}
}
