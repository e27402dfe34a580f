package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// roleVariable is the environment variable that turns this program into a child. It holds a role, as JSON.
const roleVariable = "GRPCGUARD_BENCH_ROLE"

// A role is what a child does. Each overload server is a child, so that its guard
// sees no goroutines and no heap but the server's own.
type role struct {
	Guard   string  // the server's, by name
	Backend backend // what the server's handlers wait for
	Spin    int     // if set, the child serves nothing, and keeps this many cores busy
}

// A child is a process that has started on its role.
type child struct {
	PID int
	// Guarded and Bare are two addresses of the same handlers. Calls to Bare pass no guard.
	Guarded, Bare string
}

// startChild runs this program again, until the turn ends.
func (t *turn) startChild(r role, env ...string) (c child, err error) {
	program, err := os.Executable()
	if err != nil {
		return c, err
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return c, err
	}
	cmd := exec.Command(program)
	cmd.Env = append(append(os.Environ(), roleVariable+"="+string(encoded)), env...)
	cmd.Stderr = os.Stderr
	if _, err := cmd.StdinPipe(); err != nil { // The command holds it open until Wait.
		return c, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return c, err
	}
	if err := cmd.Start(); err != nil {
		return c, err
	}
	t.cleanup(func() error {
		// An overloaded server has a long backlog, so it is not asked to finish.
		_, _ = cmd.Process.Kill(), cmd.Wait()
		// The calls to a server that has crashed look like refusals.
		if cmd.ProcessState.Exited() {
			return fmt.Errorf("the child ended early: %v", cmd.ProcessState)
		}
		return nil
	})
	if err := json.NewDecoder(out).Decode(&c); err != nil {
		return c, fmt.Errorf("the child did not start: %w", err)
	}
	return c, nil
}

// actAsChild returns only if this process is not a child.
func actAsChild() {
	encoded, ok := os.LookupEnv(roleVariable)
	if !ok {
		return
	}
	if err := playRole(encoded); err != nil {
		fmt.Fprintln(os.Stderr, "bench: child:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// playRole lasts until standard input closes, which it does however the parent ends.
func playRole(encoded string) (err error) {
	var r role
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		return err
	}
	self := child{PID: os.Getpid()}
	if r.Spin > 0 {
		spin(r.Spin)
	} else if self.Guarded, self.Bare, err = serveBackend(r.Backend, r.Guard); err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(self); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}
