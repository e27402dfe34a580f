package dedupe

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"time"
)

// Token identifies one run: one claim on a record. It is the run's fencing token, and stores
// only compare it.
//
// A record has no field for the time of its first claim, which a safe rerun needs. So a token,
// like a version 7 UUID, holds a time beside its random part, and a takeover copies that time:
//
//	bytes 0 and 1     tokenHasTime
//	bytes 2 to 7      Unix milliseconds
//	bytes 8 to 15     random
//
// Format 1 also allows a token that is random throughout.
type Token [16]byte

const (
	tokenHasTime  = 0xf1a7
	tokenTimeBits = 48
)

// newToken must be unique, not secret. The runtime's generator is ChaCha8, seeded by the system.
func newToken(firstClaim time.Time) (t Token) {
	binary.BigEndian.PutUint64(t[:8], tokenHasTime<<tokenTimeBits|uint64(firstClaim.UnixMilli()))
	binary.BigEndian.PutUint64(t[8:], rand.Uint64())
	return t
}

// firstClaim returns when the token's key was first claimed, or now if the token does not say.
func (t Token) firstClaim() time.Time {
	head := binary.BigEndian.Uint64(t[:8])
	if head>>tokenTimeBits != tokenHasTime {
		return time.Now()
	}
	return time.UnixMilli(int64(head & (1<<tokenTimeBits - 1)))
}

// String returns the token in hexadecimal.
func (t Token) String() string { return hex.EncodeToString(t[:]) }
