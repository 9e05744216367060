package natstest

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const clusterSize = 3

// Cluster is three JetStream servers. They do not advertise each other, so a
// client that was given proxies stays behind them.
type Cluster struct {
	Nodes []*Server
}

// StartCluster returns once JetStream is ready. The caller must Close it.
func StartCluster(opts ...Option) (*Cluster, error) {
	ports, err := FreePorts(2 * clusterSize)
	if err != nil {
		return nil, err
	}
	clientPorts, routePorts := ports[:clusterSize], ports[clusterSize:]
	c := &Cluster{}
	for i, port := range clientPorts {
		join := Tweak(func(o *server.Options) {
			o.Cluster = server.ClusterOpts{Name: "natstest", Host: host, Port: routePorts[i], NoAdvertise: true}
			for _, p := range routePorts {
				o.Routes = append(o.Routes, &url.URL{Scheme: "nats-route", Host: address(p)})
			}
		})
		node, err := start(fmt.Sprintf("n%d", i+1), port, append([]Option{join}, opts...))
		if err != nil {
			c.Close()
			return nil, err
		}
		c.Nodes = append(c.Nodes, node)
	}
	if err := c.WaitReady(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// URL lists every node, separated by commas, as nats.Connect takes it.
func (c *Cluster) URL() string {
	urls := make([]string, len(c.Nodes))
	for i, node := range c.Nodes {
		urls[i] = node.URL()
	}
	return strings.Join(urls, ",")
}

// Leader returns the node that leads JetStream's metadata, or nil.
func (c *Cluster) Leader() *Server {
	return c.find((*server.Server).JetStreamIsLeader)
}

// StreamLeader returns the node that leads a stream of the default account, or nil.
func (c *Cluster) StreamLeader(stream string) *Server {
	return c.find(func(s *server.Server) bool {
		return s.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
	})
}

func (c *Cluster) find(match func(*server.Server) bool) *Server {
	for _, node := range c.Nodes {
		if s := node.Running(); s != nil && match(s) {
			return node
		}
	}
	return nil
}

// WaitReady waits until there is a leader and every running node is up to date
// with it. Each stream still elects a leader of its own.
func (c *Cluster) WaitReady() error {
	// The server announces none of this, so it is polled.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if c.ready() {
			return nil
		}
	}
	return errors.New("the NATS cluster has no JetStream leader that all running nodes follow")
}

func (c *Cluster) ready() bool {
	running, peers := 0, 0
	for _, node := range c.Nodes {
		s := node.Running()
		if s == nil {
			continue
		}
		if !s.JetStreamIsCurrent() {
			return false
		}
		running++
		// Only the leader lists peers: those on which it can place a stream.
		peers = max(peers, len(s.JetStreamClusterPeers()))
	}
	return running > 0 && peers >= running
}

// Close stops every node and removes the stores.
func (c *Cluster) Close() {
	for _, node := range c.Nodes {
		node.Close()
	}
}
