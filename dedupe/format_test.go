package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/grpcguard/grpcguard/dedupe"
)

// Stored records, and the services downstream, hold the values in this file. They belong
// to format 1 and must never be regenerated: if a test here fails, the code is wrong.

func TestIDsAndDerivedKeysAreFixed(t *testing.T) {
	for _, golden := range []struct {
		key               dedupe.Key
		id, step, derived string
	}{
		{
			dedupe.Key{Caller: "acme", Method: "/payment.v1.PaymentService/Charge", Name: "order-1"},
			"ad4e062b09d2fd4f9d31cff1810cdf36163d33f7497d2bbb41577b1fa5294a0c", "charge", "cd721a36-fa5b-4ffe-8cdd-4b8b139c6c40",
		},
		{
			dedupe.Key{Name: "k"},
			"82872ce3e381f7bc0a470e5dc4b4e4c48776c4953a36b3f7a8acad81cba9351c", "", "dd12abce-bfa7-4fae-a622-ffe878f897d5",
		},
		{
			dedupe.Key{Caller: "é\x00", Method: "m", Name: strings.Repeat("k", 255)},
			"b35d88ea7ebc2e8ccdb6ac887eb34b0150ca2c38740d14b6c3364156dfcd9205", "refund", "9124ded2-1019-496d-b4db-bd5dc7e1af95",
		},
	} {
		if got := fmt.Sprintf("%x", golden.key.ID()); got != golden.id {
			t.Errorf("%q has the id %s, want %s", golden.key, got, golden.id)
		}
		simulate(t, func(w *world) {
			w.replica(dedupe.Config{}).do(call{Key: golden.key, Codec: dedupe.Raw[string]{}}, func(ctx context.Context) (string, error) {
				return dedupe.DerivedKey(ctx, golden.step)
			}).want(golden.derived, false)
		})
	}
}

func TestOutcomesAreFixed(t *testing.T) {
	for stored, fn := range map[string]work{
		"rpaid":     reply("paid"),
		"r":         reply(""),
		"edeclined": after(0, "", dedupe.Final(errors.New("declined"))),
		"n":         reply("a reply that is too long"),
	} {
		simulate(t, func(w *world) {
			w.replica(dedupe.Config{MaxReplyBytes: 10}).do(keyed("k"), fn).wait()
			if record, err := w.store.Get(w.Context(), keyed("k").Key.ID()); err != nil || string(record.Outcome) != stored {
				w.Errorf("stored %q, %v; want %q", record.Outcome, err, stored)
			}
		})
	}
}
