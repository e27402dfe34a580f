package interceptors

import (
	"context"
	"time"

	"google.golang.org/grpc"
)

// finishingShare is the part of Shutdown's time that is kept for recording how the last handlers ended.
const finishingShare = 5

// Shutdown stops server and closes the guards, and returns within limit. Close the store afterwards.
//
// New calls are refused at once, and those in progress get four fifths of the time to finish.
// Handlers that are still running are then cancelled, which leaves their keys unknown. The error
// counts the keys whose ending the store has not learned in time.
//
// Use it in the place of GracefulStop and Close. GracefulStop waits for every handler, and a keyed
// one goes on for as long as WorkTimeout after its client has left. Serve waits for them too,
// so call it on another goroutine.
func (s *Server) Shutdown(server *grpc.Server, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	select {
	case <-inBackground(server.GracefulStop):
	case <-time.After(limit - limit/finishingShare):
	}
	s.guard.StopAdmitting()
	err := s.Deduper().Stop(ctx)
	select {
	case <-inBackground(server.Stop): // It can block behind GracefulStop, for as long as a handler ignores its context.
	case <-ctx.Done():
	}
	return err
}

func inBackground(f func()) (done <-chan struct{}) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		f()
	}()
	return ended
}
