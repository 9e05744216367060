package bus

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/local"
	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

const patience = time.Minute

var silent = slog.New(slog.DiscardHandler)

func await(t *testing.T, changes <-chan nats.Status) {
	t.Helper()
	select {
	case <-changes:
	case <-time.After(patience):
		t.Fatal("the connection's state did not change")
	}
}

func TestAWorkerNoticesABlackHoleAndBuffersNothing(t *testing.T) {
	proxy := natstest.NewProxy(t, natstest.New(t).Addr())
	c, err := DialWorker(t.Context(), &settings.Settings{NatsURL: proxy.URL(), Lease: settings.Duration(time.Second)}, silent)
	assert.OK(t, err)
	defer c.Close()
	lost, back := c.StatusChanged(nats.RECONNECTING), c.StatusChanged(nats.CONNECTED)
	proxy.BlackHole()
	await(t, lost)
	if err := c.Publish("x", nil); !errors.Is(err, nats.ErrReconnectBufExceeded) {
		t.Errorf("a publish while disconnected gives %v", err)
	}
	proxy.Resume()
	await(t, back)
}

func TestTheTokenNeverGoesToAPortsNextOwner(t *testing.T) {
	dir := local.Dir(t.TempDir())
	embedded, err := dir.Start(t.Context(), "127.0.0.1:0", silent)
	assert.OK(t, err)
	defer embedded.Stop()
	assert.OK(t, embedded.Announce(t.Context(), "."))
	c, err := DialLocal(dir, embedded.Address)
	assert.OK(t, err)
	defer c.Close()
	embedded.Stop()

	next, err := net.Listen("tcp", embedded.Address.Host)
	assert.OK(t, err)
	defer next.Close()
	conn, err := next.Accept()
	assert.OK(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "INFO {\"auth_required\":true}\r\n")
	line, err := bufio.NewReader(conn).ReadString('\n')
	if !strings.HasPrefix(line, "CONNECT") || strings.Contains(line, embedded.Address.Token) {
		t.Errorf("the client sent %q, %v", line, err)
	}
}

func TestMutualTLS(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	assert.OK(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	assert.OK(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	assert.OK(t, err)
	save := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		assert.OK(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	certFile, keyFile := save("CERTIFICATE", cert), save("PRIVATE KEY", key)
	config, err := server.GenTLSConfig(&server.TLSConfigOpts{CertFile: certFile, KeyFile: keyFile, CaFile: certFile, Verify: true, MinVersion: tls.VersionTLS13})
	assert.OK(t, err)
	bus := natstest.New(t, natstest.Tweak(func(o *server.Options) { o.TLSConfig, o.TLSTimeout = config, patience.Seconds() }))

	s := &settings.Settings{NatsURL: bus.URL(), NatsCA: settings.Path(certFile)}
	if _, err := Dial(s); !errors.Is(err, ErrConnect) {
		t.Errorf("with no certificate, Dial gives %v", err)
	}
	s.NatsCert, s.NatsKey = settings.Path(certFile), settings.Path(keyFile)
	c, err := Dial(s, nats.Timeout(patience))
	assert.OK(t, err)
	defer c.Close()
	if !slices.Contains(c.SecretFiles, keyFile) {
		t.Errorf("the secret files are %q", c.SecretFiles)
	}
	s.NatsCreds = "-----BEGIN NATS USER JWT----- hunter2"
	if _, err := Dial(s); err == nil || !strings.Contains(err.Error(), "TURNBRIDGE_NATS_CREDS") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with credentials in place of their path, Dial gives %v", err)
	}
}
