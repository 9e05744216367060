package dashboard

import (
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/schema"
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
	equal(t, "filling", d.fill(listing(0, 100_000)), nil)
	equal(t, "an event outranks an older listing", top("", -1), "Old-5 running, page 0 of 2000")
	equal(t, "past the end", top("", 1<<30), "Old-50 idle, page 1999 of 2000")
	equal(t, "a search", top(" oLD-9999", 0), "Old-99999 idle, page 0 of 1")
	happen(&d, "Old-5", "queued", &schema.TurnFinished{Status: schema.Cancelled})
	equal(t, "another job's end", top("", 0), "Old-5 running, page 0 of 2000")
	happen(&d, "Old-5", "j", &schema.TurnFinished{Status: schema.Failed})
	equal(t, "its own", top("", 0), "Old-5 idlefailed, page 0 of 2000")
	equal(t, "refilling", d.fill(listing(10, 20)), nil)
	equal(t, "expired sessions go", top("", 0), "Old-19 idle, page 0 of 1")
}

// BenchmarkDirectory is the cost of a page of 100,000 sessions, when one has changed since the last.
func BenchmarkDirectory(b *testing.B) {
	var d directory
	equal(b, "filling", d.fill(listing(0, 100_000)), nil)
	for n := 0; b.Loop(); n++ {
		happen(&d, fmt.Sprint("Old-", n*7919%100_000), "j", &schema.TurnFinished{})
		d.page("", 0)
	}
}
