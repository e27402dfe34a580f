package dedupe

import (
	"context"
	"iter"
)

// Lookup returns the state of a key.
func (d *Deduper) Lookup(ctx context.Context, key Key) (State, error) {
	record, err := d.store.Get(ctx, key.ID())
	return record.State, err
}

// ListUnknown yields the keys whose outcome is unknown, in any order, and stops at the first error.
func (d *Deduper) ListUnknown(ctx context.Context) iter.Seq2[Unresolved, error] {
	return d.store.ListUnknown(ctx)
}

// Forget deletes a key's record, so that the next call with the key runs the work.
// Forget an unknown key only once you know that its work did not happen.
// Work that is still running under the key can no longer store its result.
func (d *Deduper) Forget(ctx context.Context, key Key) error {
	id := key.ID()
	// Listed first, so that work which claims the key afterwards is left alone.
	var running []*flight
	for _, f := range d.flights.all() {
		if f.id == id && f.running.Load() {
			running = append(running, f)
		}
	}
	if err := d.store.Forget(ctx, id); err != nil {
		return err
	}
	for _, f := range running {
		f.disown()
	}
	return nil
}
