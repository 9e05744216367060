package fleet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/fleet"
	"github.com/turnbridge/turnbridge/test/rig"
)

// group is a stream, or a consumer as STREAM.NAME, which has a leader.
type group struct{ kind, name string }

func (w *world) askJetStream(subject string, body []byte, reply any) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if msg, err := w.Conn.RequestWithContext(ctx, "$JS.API."+subject, body); err == nil {
		_ = json.Unmarshal(msg.Data, reply)
	}
}

// leader returns "" during an election.
func (w *world) leader(g group) string {
	var info struct{ Cluster jetstream.ClusterInfo }
	w.askJetStream(g.kind+".INFO."+g.name, nil, &info)
	return info.Cluster.Leader
}

func TestElectionsShorterThanTheLeaseInterruptNoTurn(t *testing.T) {
	w := newSite(t)
	w.site.Lease = 30 * time.Second
	cluster, err := fleet.StartCluster(patience(t), rig.Dir(t))
	w.must(err)
	t.Cleanup(cluster.Close)
	doomed := cluster[0]
	w.Env = bridgetest.On(t, cluster[1:].URL())
	w.serveOn("a", cluster.URL())
	w.serveOn("b", cluster.URL())
	jobs := map[string]string{}
	for i := range 6 {
		session := fmt.Sprint("s", i)
		jobs[session] = w.Submit(session, script.Approve(effects, session, 0))
	}
	w.until("every turn waits for its approval", func() bool {
		var pending struct{ Items []struct{} }
		w.Lookup("approvals", nil, &pending)
		return len(pending.Items) == len(jobs)
	})

	// Each leader first steps down in favour of one node, and then dies with it.
	p := subjects.Default
	groups := []group{
		{"STREAM", p.StateStream()}, {"STREAM", p.InboxStream()}, {"STREAM", p.EventsStream()},
		{"CONSUMER", p.InboxStream() + "." + subjects.WorkConsumer}, {"CONSUMER", p.InboxStream() + "." + subjects.ControlConsumer},
	}
	for _, g := range groups {
		w.until(doomed.Name+" leads "+g.name, func() bool {
			leader := w.leader(g)
			if leader != "" && leader != doomed.Name {
				w.askJetStream(g.kind+".LEADER.STEPDOWN."+g.name, fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, doomed.Name), new(struct{}))
			}
			return leader == doomed.Name
		})
	}
	doomed.Kill()
	killed := time.Now()
	for _, g := range groups {
		w.until(g.name+" has a new leader", func() bool { leader := w.leader(g); return leader != "" && leader != doomed.Name })
	}
	t.Logf("the elections took %s", time.Since(killed))
	w.must(doomed.Start(w.Context()))

	for session, job := range jobs {
		w.Send(subjects.Decide, session, schema.Reply{Approval: first[*schema.ApprovalRequested](w, session, job).Approval, Decision: schema.Allow})
	}
	for session, job := range jobs {
		w.ends(session, job, "")
		events := w.Events(session, job)
		assert.Equal(t, events[len(events)-1].Epoch, events[0].Epoch, "the epoch at the end of "+session)
	}
	assert.Equal(t, w.starts(), len(jobs), "starts of the commands")
}

func TestAFloodWhileNATSIsPausedTakesBoundedMemory(t *testing.T) {
	const flood, bound = 500 << 20, 150 << 20
	w := onFake(t)
	var err error
	w.site.Bin, err = rig.Compile(fleet.Package) // the race detector would multiply the memory
	w.must(err)
	a, proxy := w.serveThroughProxy("a")
	job := w.Submit("s", script.Join(script.Output(flood), script.Hang))
	first[*schema.TokenOutput](w, "s", job)

	proxy.Pause()
	var peak int64
	var grown time.Time
	w.until("the worker's memory stops growing", func() bool {
		now, err := a.PeakMemory()
		if w.must(err); now > peak+1<<20 {
			peak, grown = now, time.Now()
		}
		return time.Since(grown) > 3*time.Second
	})
	proxy.Resume()
	w.Send(subjects.Cancel, "s", nil)
	w.ends("s", job, schema.CodeCancelled)
	assert.Equal(t, first[*schema.ToolCompleted](w, "s", job).Status, schema.Aborted, "the command")
	w.Complete("s", "next")

	peak, err = a.PeakMemory()
	w.must(err)
	if t.Logf("the worker's peak was %d MiB", peak>>20); peak > bound {
		t.Errorf("that is more than %d MiB", bound>>20)
	}
}
