package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

func flood(b *bench) error {
	s, worker, err := b.staffedSite(offer("agent")...)
	if err != nil {
		return err
	}
	peer, err := s.startPeers(1)
	if err != nil {
		return err
	}
	pipe, err := s.openPipe()
	if err != nil {
		return err
	}
	n, t := b.size.deltas, floodOf(b.size.deltas)
	var cpu [3]series // for each delta, of the host without its app-server
	side := func(i int, host *process, ask asker, session string) trial {
		return func() (float64, error) {
			pids := host.family(b.fake)
			before := cpuTime(pids)
			a, err := ask(b.ctx, session, t)
			cpu[i] = append(cpu[i], (cpuTime(pids)-before)/float64(n))
			return float64(n) / a.done.Seconds(), err
		}
	}
	trials := []trial{side(0, worker, s.run, "subjects"), side(1, worker, s.askAgent, "agent"), nil, rate(n, func() error { return pipe.flood(n) })}
	for i, host := range peer.processes {
		trials[2] = side(2, host, s.askPeer, peer.sessions[i])
	}
	m, err := compare(b.size.rounds, trials...)
	if err != nil {
		return err
	}
	for i := range cpu {
		cpu[i] = cpu[i][min(len(cpu[i]), warmUps(b.size.rounds)):]
	}
	for i, way := range []string{"subjects", "Agent Protocol"} {
		name := fmt.Sprintf("One turn of %s deltas, %s", count(n), way)
		b.report(
			row{name, perSecond, m[i], "peer", m[2], ratioAtLeast(10)},
			row{name, perSecond, m[i], "the pipe alone", m[3], ratioAtLeast(0.2)},
			row{"CPU of worker and watchdog for a delta, " + way, seconds, cpu[i].median(), "peer", cpu[2].median(), atMost(0.7e-6)},
		)
	}
	return nil
}

// pipe reads the scripted app-server's lines, and decodes no delta.
type pipe struct {
	in     io.Writer
	lines  *bufio.Scanner
	calls  int
	thread string
}

func (s *site) openPipe() (*pipe, error) {
	bin, home, err := s.appServer()
	if err != nil {
		return nil, err
	}
	cmd := command(s.b.ctx, s.workspace, []string{"CODEX_HOME=" + home}, bin, "app-server")
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	s.b.onClose(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	p := &pipe{in: in, lines: bufio.NewScanner(out)}
	p.lines.Buffer(make([]byte, 1<<20), 16<<20)
	if _, err := p.call("initialize", `{"clientInfo":{"name":"bench","version":"0"}}`, `{"id":`); err != nil {
		return nil, err
	}
	if _, err := p.call("thread/start", `{}`, `{"id":`); err != nil {
		return nil, err
	}
	var reply struct{ Result struct{ Thread codex.Thread } }
	err = json.Unmarshal(p.lines.Bytes(), &reply)
	p.thread = reply.Result.Thread.ID
	return p, err
}

// call sends a request, and counts the deltas up to a line that starts with end.
func (p *pipe) call(method, params, end string) (deltas int, _ error) {
	p.calls++
	if _, err := fmt.Fprintf(p.in, `{"id":%d,"method":%q,"params":%s}`+"\n", p.calls, method, params); err != nil {
		return 0, err
	}
	for p.lines.Scan() {
		switch line := p.lines.Bytes(); {
		case bytes.HasPrefix(line, []byte(`{"method":"`+codex.MessageDelta)):
			deltas++
		case bytes.HasPrefix(line, []byte(`{"error"`)):
			return 0, fmt.Errorf("%s: %s", method, line)
		case bytes.HasPrefix(line, []byte(end)):
			return deltas, nil
		}
	}
	return 0, errors.Join(errors.New("the scripted app-server's output ended"), p.lines.Err())
}

func (p *pipe) flood(n int) error {
	params := fmt.Sprintf(`{"threadId":%q,"input":[{"type":"text","text":%q}]}`, p.thread, script.Flood(n))
	deltas, err := p.call("turn/start", params, `{"method":"`+string(codex.TurnCompleted))
	if err == nil && deltas != n {
		err = fmt.Errorf("the pipe gave %d deltas of %d", deltas, n)
	}
	return err
}
