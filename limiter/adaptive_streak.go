package limiter

import "time"

// A streak is a run of admitted calls of which none has ended in good time. Noise slows
// some calls and a backlog slows them all, so a short streak says more than a long round's mean.
type streak struct {
	began      time.Duration
	calls      int           // up to minRound
	lastJoined time.Duration // when the last of those was admitted

	offered, served int // the weight that has arrived, and that has ended, since it began
}

func (s *streak) join(now time.Duration) {
	if s.calls < minRound {
		s.calls++
		s.lastJoined = now
	}
}

// end starts the streak afresh if one of its calls took no longer than good seconds.
func (s *streak) end(p *Permit, outcome Outcome, good float64, now time.Duration) {
	switch {
	case outcome == Skipped:
		s.offered -= p.weight
		if s.calls > 0 && s.began <= p.start && p.start <= s.lastJoined {
			s.calls--
		}
	case p.start >= s.began && (now-p.start).Seconds() <= good:
		*s = streak{began: now}
	default:
		s.served += p.weight
	}
}

// slowerThan reports whether the streak is complete, and all its calls took longer than good seconds.
func (s *streak) slowerThan(good float64, now time.Duration) bool {
	return s.calls == minRound && (now-s.lastJoined).Seconds() > good
}

// rates returns the weight offered and served a second. Some time must have passed.
func (s *streak) rates(now time.Duration) (offered, served float64) {
	elapsed := (now - s.began).Seconds()
	return float64(s.offered) / elapsed, float64(s.served) / elapsed
}
