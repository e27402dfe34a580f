package dedupe

import (
	"math"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/dedupe/internal/archive"
)

const (
	memoryShards = 128
	// claimOverhead is the memory that an unfinished record takes beside its key.
	claimOverhead = 256
	// expiryStep is how many done records expiry deletes while it holds one shard's lock.
	expiryStep = 256
)

type memoryShard struct {
	mu     sync.Mutex
	claims sparseMap[ID, *memoryClaim] // The records that are running or unknown.
	// claimsDue is no later than the first of them expires.
	claimsDue time.Duration
	tally     tally
	done      archive.Archive
	_         [48]byte // Fills a cache line.
}

type memoryClaim struct {
	id                ID
	fingerprint       Fingerprint
	owner             Token
	key               Key
	leaseEnd, expires time.Duration
	caller            uint16
}

var memoryClaims = sync.Pool{New: func() any { return new(memoryClaim) }}

func (c *memoryClaim) is(id ID) bool { return c.id == id }

func (c *memoryClaim) record(now time.Duration) Record {
	return Record{State: StateOf(false, c.leaseEnd > now), Format: Format, Owner: c.owner, Fingerprint: c.fingerprint}
}

func claimSize(key *Key) int64 { return int64(claimOverhead + key.size()) }

func doneSize(outcome []byte) int64 { return int64(archive.Overhead + len(outcome)) }

// place is where one id's record would be, at one instant, while its shard is locked.
// Looking at an expired record deletes it.
type place struct {
	*memoryShard
	id   ID
	hash uint32
	now  time.Duration
}

func (at *place) claim() *memoryClaim {
	c := at.claims.get(at.id)
	if c != nil && c.expires <= at.now {
		at.remove(c)
		return nil
	}
	return c
}

func (at *place) doneRecord() Record {
	var r archive.Record
	if !at.done.Get(at.hash, (*[32]byte)(&at.id), &r) {
		return Record{}
	}
	if r.Expires <= at.now {
		at.done.Delete(at.hash, &r.ID)
		at.tally.add(r.Caller, -doneSize(r.Outcome))
		return Record{}
	}
	return Record{State: StateDone, Format: Format, Owner: r.Owner, Fingerprint: r.Fingerprint, Outcome: r.Outcome}
}

// claimOf returns owner's unfinished record, or neither that nor an error if its record is done.
func (at *place) claimOf(owner Token) (*memoryClaim, error) {
	if c := at.claim(); c != nil && c.owner == owner {
		return c, nil
	}
	if record := at.doneRecord(); record.State == StateDone && record.Owner == owner {
		return nil, nil
	}
	return nil, ErrNotOwner
}

// add returns nil if there is no room.
func (at *place) add(claim *Claim, callerHash uint64) *memoryClaim {
	caller, ok := at.tally.admit(callerHash, claimSize(&claim.Key))
	if !ok {
		return nil
	}
	c := memoryClaims.Get().(*memoryClaim)
	c.id, c.fingerprint, c.key, c.caller = claim.ID, claim.Fingerprint, claim.Key, caller
	at.lease(c, &claim.Lease)
	at.claims.add(c.id, c)
	return c
}

func (at *place) lease(c *memoryClaim, lease *Lease) {
	c.owner, c.leaseEnd, c.expires = lease.Owner, at.now+lease.Duration, at.now+lease.Duration+lease.TTL
	at.claimsDue = min(at.claimsDue, c.expires)
}

func (s *memoryShard) remove(c *memoryClaim) {
	s.claims.remove(c.id, c)
	s.tally.add(c.caller, -claimSize(&c.key))
	c.key = Key{}
	memoryClaims.Put(c)
}

func (s *memoryShard) unknown(epoch time.Time) (unknown []Unresolved) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(epoch)
	for c := range s.claims.all {
		if c.leaseEnd <= now && now < c.expires {
			unknown = append(unknown, Unresolved{Key: c.key, Since: epoch.Add(c.leaseEnd)})
		}
	}
	return unknown
}

func (s *memoryShard) expire(now time.Duration) (more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.tally.flush()
	if s.claimsDue <= now {
		s.claimsDue = math.MaxInt64
		for c := range s.claims.all {
			if c.expires <= now {
				s.remove(c)
			} else {
				s.claimsDue = min(s.claimsDue, c.expires)
			}
		}
	}
	return s.done.Expire(now, expiryStep, func(r archive.Record) { s.tally.add(r.Caller, -doneSize(r.Outcome)) })
}
