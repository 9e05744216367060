package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	json "github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// offer is the settings by which a worker offers sessions through the Agent Protocol.
func offer(sessions ...string) []string {
	return []string{"AGENT_OWNER=" + agentOwner, "AGENT_SESSIONS=" + strings.Join(sessions, ",")}
}

// askAgent is the asker of a worker's Agent Protocol.
func (d *driver) askAgent(ctx context.Context, session string, t task) (answer, error) {
	a, err := d.prompt(ctx, subjects.Agent("prompt", agentOwner, session), t.prompt)
	if err != nil {
		return a, err
	}
	d.ledger.expect(session, a.text)
	return a, t.check(a.text)
}

// askPeer is the asker of a peer, whose sessions go by their prompt subjects.
func (d *driver) askPeer(ctx context.Context, subject string, t task) (answer, error) {
	a, err := d.prompt(ctx, subject, t.prompt)
	if err != nil {
		return a, err
	}
	if len(a.text) == 2*len(t.want) {
		a.text = strings.TrimSuffix(a.text, t.want)
	}
	return a, t.check(a.text)
}

// chunkText is a chunk's data: a string, or an object that has one.
type chunkText struct {
	Text string `json:"text"`
}

func (c *chunkText) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &c.Text)
	}
	type object chunkText
	return json.Unmarshal(data, (*object)(c))
}

// prompt is a caller of the Agent Protocol. It has no SubscribeSync, whose
// large queue would cost as much as a short job.
func (d *driver) prompt(ctx context.Context, subject, prompt string) (answer, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer time.AfterFunc(patience, func() { end(context.DeadlineExceeded) }).Stop()
	var a answer
	var text strings.Builder
	begin, whole := time.Now(), make(chan answer, 1)
	chunks, err := d.conn.Subscribe(d.conn.NewInbox(), func(msg *nats.Msg) {
		var chunk struct {
			Type string    `json:"type"`
			Data chunkText `json:"data"`
		}
		switch {
		case a.done > 0:
		case msg.Header.Get(micro.ErrorCodeHeader) != "" || msg.Header.Get("Status") != "":
			end(errors.New(msg.Header.Get(micro.ErrorHeader) + msg.Header.Get("Status")))
		case len(msg.Data) == 0 && ctx.Err() == nil:
			a.done, a.text = time.Since(begin), text.String()
			whole <- a
		// The protocol has callers drop what they cannot read.
		case json.Unmarshal(msg.Data, &chunk) == nil && chunk.Type == "response":
			a.token(begin)
			text.WriteString(chunk.Data.Text)
		}
	})
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = chunks.Unsubscribe() }()
	if err := errors.Join(chunks.SetPendingLimits(-1, -1), d.conn.PublishRequest(subject, chunks.Subject, []byte(prompt))); err != nil {
		return answer{}, err
	}
	select {
	case a := <-whole:
		return a, nil
	case <-ctx.Done():
		return answer{}, fmt.Errorf("%s: %w", subject, context.Cause(ctx))
	}
}

// peers are the processes of the host given with -peer, one for each session.
type peers struct {
	processes []*process
	sessions  []string
}

// startPeers starts none if there is no -peer.
func (s *site) startPeers(n int) (p peers, _ error) {
	if s.b.peer == "" {
		return p, nil
	}
	for _, name := range names("peer", n) {
		bin, home, err := s.appServer()
		if err == nil && s.model == nil {
			err = script.Settings{PeerDeltas: s.b.peerDeltas}.Write(home)
		}
		if err != nil {
			return p, err
		}
		host, err := s.b.start("", s.workspace, []string{
			"BENCH_NATS_URL=" + s.url, "BENCH_CODEX_BIN=" + bin, "BENCH_CODEX_HOME=" + home, "CODEX_HOME=" + home, "BENCH_SESSION=" + name,
		}, "sh", "-c", "exec env "+s.b.peer)
		if err != nil {
			return p, err
		}
		p.processes = append(p.processes, host)
		// One at a time, so that the sessions are in the processes' order.
		subject, err := s.discover(host, p.sessions)
		if err != nil {
			return p, fmt.Errorf("-peer: %w; it printed: %s", err, host.said())
		}
		p.sessions = append(p.sessions, subject)
	}
	return p, nil
}

// discover waits for a prompt subject that is neither known nor a worker's.
func (s *site) discover(host *process, known []string) (string, error) {
	subject, _ := micro.ControlSubject(micro.InfoVerb, subjects.AgentService, "")
	replies, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return "", err
	}
	defer func() { _ = replies.Unsubscribe() }()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && s.b.ctx.Err() == nil; {
		if err := s.conn.PublishRequest(subject, replies.Subject, nil); err != nil {
			return "", err
		}
		select {
		case <-host.exited:
			return "", errors.New("the host exited")
		case <-time.After(50 * time.Millisecond):
		}
		for msg, err := replies.NextMsg(0); err == nil; msg, err = replies.NextMsg(0) {
			var info micro.Info
			if json.Unmarshal(msg.Data, &info) != nil || info.Metadata["owner"] == agentOwner {
				continue
			}
			for _, endpoint := range info.Endpoints {
				if endpoint.Name == "prompt" && !slices.Contains(known, endpoint.Subject) {
					return endpoint.Subject, nil
				}
			}
		}
	}
	return "", errors.New("discovery shows no new agent; its name must be $BENCH_SESSION")
}
