//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const serverPackage = "github.com/grpcguard/grpcguard/examples/payment-server"

// withServer builds the server from this checkout, for as long as use runs.
func withServer(ctx context.Context, use func(binary string) error) (err error) {
	dir, err := os.MkdirTemp("", "grpcguard-soak-bin-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binary := filepath.Join(dir, "payment-server")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, serverPackage)
	build.Env = append(os.Environ(), "GOTMPDIR="+dir) // An interrupted build leaves its work folder.
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the server: %w\n%s", err, output)
	}
	return use(binary)
}
