package guard

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/interceptors/method"
)

// Config says which parts a Guard has. A part that is nil is left out.
type Config struct {
	// CallerOf names the caller, for every part. Only admission can do without it.
	CallerOf caller.Func
	Methods  method.Specs

	Rate      *RateConfig
	Admission *AdmissionConfig
	Keys      *KeysConfig
}

// Guard holds the state of a server's guards. It is safe for concurrent use.
type Guard struct {
	callerOf caller.Func
	policy   atomic.Pointer[policy]
	replace  sync.Mutex // Held while the policy is replaced.

	rate      *rate
	ranking   *ranking
	admission *admission
	streams   *streams
	keys      *keys
}

// New checks cfg, and returns a Guard or an error that names the bad field.
func New(cfg Config) (_ *Guard, err error) {
	load := methods.Load
	if cfg.Rate == nil && cfg.Keys == nil {
		load = methods.LoadForAdmission
	} else if cfg.CallerOf == nil {
		return nil, errors.New("the caller function is nil; package caller has some ready, such as caller.SingleTenant()")
	}
	p := &policy{}
	if p.methods, err = load(cfg.Methods); err != nil {
		return nil, fmt.Errorf("Config.Methods: %w", err)
	}

	g := &Guard{callerOf: cfg.CallerOf}
	if cfg.Rate != nil {
		if g.rate, err = newRate(*cfg.Rate); err != nil {
			return nil, err
		}
		if err := g.rate.setLimits(p, cfg.Rate.Limits); err != nil {
			return nil, err
		}
	}
	if cfg.Admission != nil {
		if g.admission, err = newAdmission(*cfg.Admission, p); err != nil {
			return nil, err
		}
		g.ranking, g.streams = &ranking{cfg.Admission.PriorityOf}, newStreams(*cfg.Admission)
	}
	if cfg.Keys != nil {
		if g.keys, err = newKeys(*cfg.Keys, p.methods); err != nil {
			g.StopAdmitting()
			return nil, err
		}
	}
	g.policy.Store(p)
	return g, nil
}

// Method returns the declaration of a method. It never returns nil.
func (g *Guard) Method(fullMethod string) *methods.Method {
	return g.policy.Load().methods.Get(fullMethod)
}

// StopAdmitting sheds the queued calls and all later ones, if there is a concurrency limit. Running handlers go on.
func (g *Guard) StopAdmitting() {
	if g.admission != nil {
		g.admission.close()
	}
}
