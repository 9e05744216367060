package dashboard

import (
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
)

// listing gives idle sessions, the oldest first.
func listing(from, to int) iter.Seq2[schema.SessionSummary, error] {
	return func(yield func(schema.SessionSummary, error) bool) {
		for n := from; n < to && yield(schema.SessionSummary{Session: fmt.Sprint("Old-", n), State: schema.Idle, Updated: time.Unix(int64(n), 0)}, nil); n++ {
		}
	}
}

func happen(d *directory, session, job string, data schema.Data) {
	d.apply(schema.Event{Session: session, Job: job, Time: time.Now(), Data: data})
}

func TestTheDirectoryPagesManySessions(t *testing.T) {
	var d directory
	top := func(filter string, number int) string {
		p := d.page(filter, number)
		return fmt.Sprintf("%s %s%s, page %d of %d", p.Items[0].Session, p.Items[0].State, p.Items[0].Outcome, p.Page, p.Pages)
	}
	happen(&d, "Old-5", "j", &schema.TurnStarted{})
	assert.Equal(t, d.fill(listing(0, 100_000)), nil, "filling")
	assert.Equal(t, top("", -1), "Old-5 running, page 0 of 2000", "an event outranks an older listing")
	assert.Equal(t, top("", 1<<30), "Old-50 idle, page 1999 of 2000", "past the end")
	assert.Equal(t, top(" oLD-9999", 0), "Old-99999 idle, page 0 of 1", "a search")
	happen(&d, "Old-5", "queued", &schema.TurnFinished{Status: schema.Cancelled})
	assert.Equal(t, top("", 0), "Old-5 running, page 0 of 2000", "another job's end")
	happen(&d, "Old-5", "j", &schema.TurnFinished{Status: schema.Failed})
	assert.Equal(t, top("", 0), "Old-5 idlefailed, page 0 of 2000", "its own")
	assert.Equal(t, d.fill(listing(10, 20)), nil, "refilling")
	assert.Equal(t, top("", 0), "Old-19 idle, page 0 of 1", "expired sessions go")
}

// BenchmarkDirectory is the cost of a page of 100,000 sessions, when one has changed since the last.
func BenchmarkDirectory(b *testing.B) {
	var d directory
	assert.Equal(b, d.fill(listing(0, 100_000)), nil, "filling")
	for n := 0; b.Loop(); n++ {
		happen(&d, fmt.Sprint("Old-", n*7919%100_000), "j", &schema.TurnFinished{})
		d.page("", 0)
	}
}
