// Package deploy_test tests the files in deploy/.
package deploy_test

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

const prefix = "codex"

func password(user string) string { return "secret-of-" + user }

func TestMain(m *testing.M) {
	vars := map[string]string{
		"NATS_STORE_DIR": "/data", "NATS_SERVER_NAME": "nats-1", "NATS_ROUTES": `["nats://route:` + password("route") + `@127.0.0.1:6222"]`,
	}
	for _, user := range []string{"worker", "submitter", "dashboard", "approver", "agent", "route"} {
		vars["NATS_"+strings.ToUpper(user)+"_PASSWORD"] = password(user)
	}
	for name, value := range vars {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	rig.Main(m)
}

func path(t *testing.T, name string) string { return filepath.Join(rig.Root(t), "deploy", name) }

func read(t *testing.T, name string) string { return string(assert.Must(os.ReadFile(path(t, name)))) }

func login(user string) []nats.Option {
	inbox := "_INBOX_" + user
	if user == "agent" {
		inbox = "_INBOX.agents"
	}
	// Refusals are read from LastError.
	return []nats.Option{
		nats.UserInfo(user, password(user)), nats.CustomInboxPrefix(inbox), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
}

// fleet is a NATS server or cluster under a file of deploy/nats. Its Conn is a worker's.
type fleet struct{ *bridgetest.Env }

func newFleet(t *testing.T, url string) fleet {
	return fleet{bridgetest.On(t, url, login("worker")...).UseCodex()}
}

// onEach runs a test under the single server's file and under the cluster's.
func onEach(t *testing.T, test func(*testing.T, fleet)) {
	t.Parallel()
	t.Run("server", func(t *testing.T) {
		t.Parallel()
		test(t, newFleet(t, natstest.New(t, natstest.ConfigFile(path(t, "nats/server.conf"))).URL()))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		file := assert.Must(server.ProcessConfigFile(path(t, "nats/cluster.conf")))
		routes := natstest.Tweak(func(o *server.Options) {
			// Of the file's cluster block, only the addresses are replaced.
			host, port := o.Cluster.Host, o.Cluster.Port
			o.Cluster = file.Cluster
			o.Cluster.Host, o.Cluster.Port = host, port
			for _, route := range o.Routes {
				route.User = file.Routes[0].User
			}
		})
		test(t, newFleet(t, natstest.NewCluster(t, natstest.ConfigFile(path(t, "nats/cluster.conf")), routes).URL()))
	})
}

func (f fleet) connect(user string) *nats.Conn { return natstest.Connect(f.T, f.URL, login(user)...) }

// allowed connects a user whom the server must refuse nothing during the test.
func (f fleet) allowed(user string) *nats.Conn {
	nc := f.connect(user)
	f.T.Cleanup(func() {
		if err := errors.Join(nc.Flush(), nc.LastError()); err != nil {
			f.T.Errorf("the user %s: %v", user, err)
		}
	})
	return nc
}

func (f fleet) client(user string) *client.Client { return assert.Must(client.New(f.allowed(user))) }
