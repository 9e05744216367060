package natstest

import (
	"net"
	"sync"
)

type proxyMode int

const (
	forwarding proxyMode = iota
	paused
	blackHole
	refusing
)

// Proxy forwards TCP connections to one server and breaks them on demand.
type Proxy struct {
	target   string
	listener net.Listener
	wg       sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	mode    proxyMode
	links   map[*link]struct{}
}

// link is one proxied connection. Its flags are guarded by Proxy.mu.
type link struct {
	client, server net.Conn
	holed, cut     bool
}

// StartProxy forwards to target, a host:port such as Server.Addr.
// The caller must Close it.
func StartProxy(target string) (*Proxy, error) {
	l, err := net.Listen("tcp", address(0))
	if err != nil {
		return nil, err
	}
	p := &Proxy{target: target, listener: l, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.wg.Go(p.accept)
	return p, nil
}

// Addr is the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// URL is what a NATS client connects to.
func (p *Proxy) URL() string { return "nats://" + p.Addr() }

// Cut closes the open connections. Clients may connect again at once.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		p.cut(l)
	}
}

// Refuse closes the open connections, and each new one until Resume.
func (p *Proxy) Refuse() { p.enter(refusing) }

// Pause holds all bytes until Resume, as a frozen server would. Nothing is lost.
func (p *Proxy) Pause() { p.enter(paused) }

// BlackHole silently discards all bytes, and the closing of either end, until Resume.
func (p *Proxy) BlackHole() { p.enter(blackHole) }

// Resume forwards again. Black-holed connections are closed, because TCP never
// delivers a stream with a gap in it.
func (p *Proxy) Resume() { p.enter(forwarding) }

// Close ends every connection and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Refuse()
	p.wg.Wait()
}

func (p *Proxy) enter(mode proxyMode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mode = mode
	for l := range p.links {
		p.apply(l)
	}
	p.changed.Broadcast()
}

func (p *Proxy) apply(l *link) {
	switch {
	case p.mode == blackHole:
		l.holed = true
	case p.mode == refusing, l.holed:
		p.cut(l)
	}
}

func (p *Proxy) cut(l *link) {
	l.cut = true
	_ = l.client.Close()
	_ = l.server.Close()
	delete(p.links, l)
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.DialTimeout("tcp", p.target, patience)
		if err != nil {
			_ = client.Close()
			continue
		}
		l := &link{client: client, server: server}
		p.mu.Lock()
		p.links[l] = struct{}{}
		p.apply(l)
		p.mu.Unlock()
		p.wg.Go(func() { p.pump(l, client, server) })
		p.wg.Go(func() { p.pump(l, server, client) })
	}
}

func (p *Proxy) pump(l *link, from, to net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if !p.admit(l) {
			if err != nil {
				return
			}
			continue
		}
		if err == nil {
			_, err = to.Write(buf[:n])
		}
		if err != nil {
			p.mu.Lock()
			p.cut(l)
			p.mu.Unlock()
			return
		}
	}
}

// admit waits out a pause and reports whether the link still carries anything.
func (p *Proxy) admit(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.mode == paused && !l.cut {
		p.changed.Wait()
	}
	return !l.holed && !l.cut
}
