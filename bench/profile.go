package main

import (
	"bytes"
	"errors"
	"io"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

// A cpuProfile joins many stretches of profiling, since the runtime's profiler cannot pause.
type cpuProfile struct{ parts [][]byte }

// during profiles fn. A nil cpuProfile only runs it.
func (p *cpuProfile) during(fn func() error) error {
	if p == nil {
		return fn()
	}
	var part bytes.Buffer
	if err := pprof.StartCPUProfile(&part); err != nil {
		return err
	}
	err := fn()
	pprof.StopCPUProfile()
	p.parts = append(p.parts, part.Bytes())
	return err
}

func (p *cpuProfile) write(w io.Writer) error {
	parsed := make([]*profile.Profile, len(p.parts))
	errs := make([]error, len(p.parts))
	for i, part := range p.parts {
		parsed[i], errs[i] = profile.ParseData(part)
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	merged, err := profile.Merge(parsed)
	if err != nil {
		return err
	}
	return merged.Write(w)
}
