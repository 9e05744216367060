package fleet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/turnbridge/turnbridge/test/natstest"
)

// nodeVariable names the configuration file of a process that is to be a node.
const nodeVariable = "FLEET_NATS_NODE"

const clusterSize = 3

// BeNode never returns in a process that was started as a NATS node. A program
// that starts a cluster calls it first thing in main or TestMain.
func BeNode() {
	path := os.Getenv(nodeVariable)
	if path == "" {
		return
	}
	options, err := server.ProcessConfigFile(path)
	if err != nil {
		server.PrintAndDie(err.Error())
	}
	node, err := server.NewServer(options)
	if err != nil {
		server.PrintAndDie(err.Error())
	}
	node.ConfigureLogger()
	node.Start()
	node.WaitForShutdown()
	os.Exit(0)
}

// Node is one server of a cluster. It keeps its ports and store across restarts.
type Node struct {
	*Process
	Name, Addr string
	dir        string
}

// Start returns once the node takes connections.
func (n *Node) Start(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self)
	cmd.Dir, cmd.Env = n.dir, append(os.Environ(), nodeVariable+"=nats.conf")
	p, err := start(cmd, filepath.Join(n.dir, "log"))
	if err != nil {
		return err
	}
	n.Process = p
	return n.Await(ctx, "Server is ready")
}

// Cluster is three JetStream nodes with default settings, but that they do not
// advertise each other: a client that was given proxies stays behind them.
type Cluster []*Node

// StartCluster keeps its nodes in dir. They may not have a leader yet.
func StartCluster(ctx context.Context, dir string) (Cluster, error) {
	ports, err := natstest.FreePorts(2 * clusterSize)
	if err != nil {
		return nil, err
	}
	var routes []string
	for _, port := range ports[clusterSize:] {
		routes = append(routes, fmt.Sprintf(`"nats://127.0.0.1:%d"`, port))
	}
	var c Cluster
	for i, port := range ports[:clusterSize] {
		n := &Node{Name: fmt.Sprint("n", i+1), Addr: fmt.Sprint("127.0.0.1:", port)}
		n.dir, c = filepath.Join(dir, n.Name), append(c, n)
		config := fmt.Appendf(nil, `server_name: %s
listen: %q
jetstream { store_dir: %q, max_file_store: 64GB }
cluster { name: fleet, listen: "127.0.0.1:%d", no_advertise: true, routes: [%s] }
`, n.Name, n.Addr, n.dir, ports[clusterSize+i], strings.Join(routes, ", "))
		if err = os.Mkdir(n.dir, 0o700); err == nil {
			err = os.WriteFile(filepath.Join(n.dir, "nats.conf"), config, 0o600)
		}
		if err == nil {
			err = n.Start(ctx)
		}
		if err != nil {
			c.Close()
			return nil, fmt.Errorf("start the NATS node %s: %w", n.Name, err)
		}
	}
	return c, nil
}

// URL lists every node, as nats.Connect takes it.
func (c Cluster) URL() string {
	var urls []string
	for _, n := range c {
		urls = append(urls, "nats://"+n.Addr)
	}
	return strings.Join(urls, ",")
}

// Close kills every node.
func (c Cluster) Close() {
	for _, n := range c {
		if n.Process != nil {
			n.Kill()
		}
	}
}
