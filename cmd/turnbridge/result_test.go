//go:build unix

package main

import (
	"testing"

	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// workerless gives the world a fleet's streams, on which the test plays the worker.
func (w world) workerless() (world, *clienttest.Fleet) {
	url := natstest.New(w.t).URL()
	return w.with("TURNBRIDGE_NATS_URL=" + url), clienttest.New(w.t, url)
}

func TestAStoredResultNeedsNoWorker(t *testing.T) {
	w, fleet := newWorld(t).workerless()
	fleet.Turn("s", "first", 1, "one")
	fleet.Turn("s", "second", 2, "two")
	w.run(0, "result", "-s", "s", "second").prints("two\n")
	w.run(exitUnavailable, "result", "-s", "s", "third").says("no worker answers")
}
