package client_test

import (
	"context"
	"runtime"
	"slices"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// Not parallel, since it measures the whole heap.
func TestAWaitingJobOfABatchTakesLittleMemory(t *testing.T) {
	fleet := clienttest.New(t, natstest.New(t).URL())
	c, err := client.New(fleet.Conn)
	if err != nil {
		t.Fatal(err)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	jobs := slices.Repeat([]client.Submission{{Session: "s", Job: schema.Job{Prompt: "hello"}}}, 20_000)
	ctx, cancel := context.WithCancel(fleet.Ctx)
	defer cancel()
	before, each := heap(), 0
	_, err = c.SubmitBatch(ctx, jobs, func(int) {
		each = (heap() - before) / len(jobs)
		cancel()
	})
	runtime.KeepAlive(jobs)
	if t.Logf("%d bytes a job", each); each <= 0 || each > 500 {
		t.Errorf("a job takes %d bytes (%v)", each, err)
	}
}
