// Demo shows one job on a real worker and the real Codex, with a scripted model
// in place of an account. It fails unless all that it shows really happened.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// patience bounds the demo once it is built.
const patience = 2 * time.Minute

func main() {
	pace := flag.Duration("pace", 60*time.Millisecond, "the time between two words of the model")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *pace)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, pace time.Duration) (err error) {
	screen := view.NewScreen(out)
	screen.Say(view.Bold, "turnbridge demo")
	screen.Say(view.Notice, "The model is scripted, so no account is needed.")
	screen.Say(view.Plain, "The worker, NATS, Codex, its sandbox and the commands are real.")
	screen.Say(view.Dim, "· building and starting `turnbridge serve`")
	bin, err := rig.Compile("./cmd/turnbridge")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	removeHome, err := rig.OwnHome()
	if err != nil {
		return err
	}
	defer removeHome()
	dir, err := rig.MakeDir()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	m, err := model.Start()
	if err != nil {
		return err
	}
	defer m.Close()
	s := &story{screen: screen, pace: pace, workspace: filepath.Join(dir, "project"), outbox: filepath.Join(dir, "outbox")}
	if err := s.prepare(m); err != nil {
		return err
	}

	w, err := startWorker(ctx, bin, dir, s.workspace, m)
	if err != nil {
		return err
	}
	defer func() { err = w.stop(err) }()
	screen.Say(view.Dim, "· NATS is embedded, on %s", w.conn.ConnectedAddr())
	return s.play(ctx, w.conn)
}
