package local

import (
	"errors"
	"log/slog"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/schema"
)

func start(t *testing.T, d Dir) *Server {
	t.Helper()
	s, err := d.Start(t.Context(), "127.0.0.1:0", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	if _, err := d.Alive(); !errors.Is(err, ErrNoServer) {
		t.Errorf("before it is announced, Alive gives %v", err)
	}
	if err := s.Announce(t.Context(), "/work"); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAServerIsFoundOnlyWhileItLives(t *testing.T) {
	d := Dir(t.TempDir())
	first := start(t, d)
	address, err := d.Find(t.Context())
	if err != nil || address != first.Address {
		t.Fatalf("found %+v, %v", address, err)
	}
	nc, err := nats.Connect(address.URL())
	if err != nil || nc.MaxPayload() != schema.MaxBody {
		t.Fatalf("connect: %v", err)
	}
	nc.Close()
	if info, err := os.Stat(d.path(tokenFile)); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the token's file: %v, %v", info, err)
	}
	first.Stop()
	if _, err := d.Find(t.Context()); !errors.Is(err, ErrNoServer) {
		t.Errorf("after the stop, Find gives %v", err)
	}
	if start(t, d).Address.Token != address.Token {
		t.Error("the token changed, which would lock out other tools")
	}
}

func TestForgetKeepsWhatIsRecentOrInUse(t *testing.T) {
	d := Dir(t.TempDir())
	for _, session := range []string{"old", "busy", "OLD"} {
		own, _ := d.Standalone("codex", session)
		if server := start(t, own); session != "busy" {
			server.Stop()
		}
		if long := time.Now().Add(-2 * time.Hour); session != "OLD" && os.Chtimes(string(own), long, long) != nil {
			t.Fatal("the directory's time cannot be set")
		}
	}
	if err := d.Forget(time.Hour); err != nil {
		t.Fatal(err)
	}
	for session, want := range map[string]bool{"old": false, "busy": true, "OLD": true} {
		if _, kept := d.Standalone("codex", session); kept != want {
			t.Errorf("%s: kept is %v", session, kept)
		}
	}
}
