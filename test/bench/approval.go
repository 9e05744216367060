package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

func approval(b *bench) error {
	s, _, err := b.staffedSite()
	if err != nil {
		return err
	}
	approver, err := s.connect()
	if err != nil {
		return err
	}
	// The reference has the same responder, and a request of about an approval's size.
	const bare = "bare.approval"
	body := make([]byte, 700)
	if err := errors.Join(allowAll(approver, subjects.Default.Approval(subjects.Any)), allowAll(approver, bare)); err != nil {
		return err
	}
	n := b.size.approvals
	m, err := compare(b.size.rounds,
		func() (float64, error) { return s.approve(b.ctx, n) },
		func() (float64, error) {
			m, err := compare(n, timed(func() error {
				_, err := s.conn.RequestWithContext(b.ctx, bare, body)
				return err
			}))
			if err != nil {
				return 0, err
			}
			return m[0], nil
		})
	if err == nil {
		b.report(row{"Approval, from Codex's request to its answer", seconds, m[0], "one NATS request-reply", m[1], ratioAtMost(5)})
	}
	return err
}

func allowAll(conn *nats.Conn, subject string) error {
	_, err := conn.Subscribe(subject, func(msg *nats.Msg) { _ = msg.Respond([]byte("allow")) })
	return errors.Join(err, conn.Flush())
}

// approve runs a turn that asks n times, and returns the median wait as the app-server timed it.
func (d *driver) approve(ctx context.Context, n int) (float64, error) {
	a, err := d.run(ctx, "approval", task{prompt: script.Ask(script.CommandApproval, script.Rounds(n))})
	if err != nil {
		return 0, err
	}
	replies, err := script.ParseReplies(a.text)
	if err != nil {
		return 0, err
	}
	var waits series
	for _, reply := range replies {
		if bytes.Contains(reply.Result, []byte(`"accept"`)) {
			waits = append(waits, reply.Took.Seconds())
		}
	}
	if len(waits) != n {
		return 0, fmt.Errorf("%d approvals of %d were allowed", len(waits), n)
	}
	return waits.median(), nil
}
