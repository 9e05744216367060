package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	thread  = "0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000"
	rollout = "sessions/2027/01/02/rollout-2027-01-02T10-00-00-" + thread + ".jsonl"
)

type fixture struct {
	*Archive
	testing.TB
	history jetstream.Stream
}

func setup(t testing.TB, url string, edit ...func(*jetstream.StreamConfig)) fixture {
	js, err := jetstream.New(natstest.Connect(t, url))
	assert.OK(t, err)
	private := subjects.Private{Prefix: subjects.Default, Key: "key"}
	config := jetstream.StreamConfig{Name: private.Prefix.HistoryStream(), Subjects: []string{private.AllHistory()}, Discard: jetstream.DiscardNew}
	for _, e := range edit {
		e(&config)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stream, err := js.CreateStream(ctx, config)
	assert.OK(t, err)
	return fixture{Archive: New(js, private), TB: t, history: stream}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) || (errors.Is(err, store.ErrUnavailable) && !errors.Is(want, store.ErrUnavailable)) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func grow(t testing.TB, home, text string) string {
	t.Helper()
	path := filepath.Join(home, rollout)
	assert.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	assert.OK(t, err)
	_, err = file.WriteString(text)
	assert.OK(t, errors.Join(err, file.Close()))
	return path
}

// turn adds text to a home's rollout and archives it.
func (f fixture) turn(session string, mark Mark, home, text string) Mark {
	f.Helper()
	mark.Thread = thread
	mark, err := f.Append(f.Context(), session, mark, grow(f, home, text), nil)
	assert.OK(f, err)
	return mark
}

func (f fixture) restores(session string, mark Mark, home, want string, wantFetched bool) {
	f.Helper()
	path, fetched, err := f.Restore(f.Context(), session, mark, home)
	assert.OK(f, err)
	got, err := os.ReadFile(path)
	assert.OK(f, err)
	if string(got) != want || fetched != wantFetched || path != filepath.Join(home, rollout) {
		f.Fatalf("restored %d bytes %.80q to %s, fetched %v; want %d bytes %.80q, fetched %v", len(got), got, path, fetched, len(want), want, wantFetched)
	}
}

func (f fixture) pieces() uint64 {
	info, err := f.history.Info(f.Context())
	assert.OK(f, err)
	return info.State.Msgs
}

func filesIn(t testing.TB, home string) (names []string) {
	assert.OK(t, fs.WalkDir(os.DirFS(home), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != lockName {
			names = append(names, path)
		}
		return err
	}))
	return names
}

// noise is a line that does not compress.
func noise(size int) string {
	line := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(line)
	return string(bytes.ReplaceAll(line, []byte("\n"), []byte(" "))) + "\n"
}

func TestAppendStoresWholeLinesOnce(t *testing.T) {
	f, home := setup(t, natstest.New(t).URL()), t.TempDir()
	mark, seen := Mark{Thread: thread}, ""
	step := func(wantSeen string, wantSent uint64) {
		t.Helper()
		before := f.js.Conn().Stats().OutMsgs
		var err error
		mark, err = f.Append(t.Context(), "s", mark, filepath.Join(home, rollout), func(lines []byte) { seen += string(lines) })
		assert.OK(t, err)
		if sent := f.js.Conn().Stats().OutMsgs - before; seen != wantSeen || sent != wantSent {
			t.Fatalf("saw %q in %d messages, want %q in %d", seen, sent, wantSeen, wantSent)
		}
	}
	step("", 0)
	grow(t, home, "on")
	step("", 0)
	grow(t, home, "e\ntwo\nthr")
	step("one\ntwo\n", 1)
	step("one\ntwo\n", 0)
	grow(t, home, "ee\n")
	step("one\ntwo\nthree\n", 1)
	f.restores("s", mark, t.TempDir(), seen, true)
}

func TestLinesLongerThanAMessage(t *testing.T) {
	f, home := setup(t, natstest.New(t, natstest.MaxPayload(64<<10)).URL()), t.TempDir()
	text, seen := "first\n"+noise(3<<20)+noise(pieceSize-1)+noise(100)+noise(pieceSize+tailSize), ""
	mark, err := f.Append(t.Context(), "s", Mark{Thread: thread}, grow(t, home, text+noise(1 << 20)[:1<<20]), func(lines []byte) {
		if seen += string(lines); lines[len(lines)-1] != '\n' {
			t.Error("a line was split")
		}
	})
	assert.OK(t, err)
	if seen != text {
		t.Errorf("saw %d bytes, want %d", len(seen), len(text))
	}
	f.restores("s", mark, t.TempDir(), text, true)
}

func TestRestoreReplacesOnlyAStaleCopy(t *testing.T) {
	f, origin := setup(t, natstest.New(t).URL()), t.TempDir()
	mark := f.turn("s", f.turn("s", Mark{}, origin, "one\n"), origin, "two\n")
	for local, fetched := range map[string]bool{"one\ntwo\n": false, "one\ntwo\nmore": false, "": true, "one\n": true, "one\nTWO\n": true, "one\nother\nlonger\n": true} {
		home, want := t.TempDir(), local
		grow(t, home, local)
		if fetched {
			want = "one\ntwo\n"
		}
		f.restores("s", mark, home, want, fetched)
	}
}

func TestRestoreLeavesOneFileOfTheThread(t *testing.T) {
	f, home := setup(t, natstest.New(t).URL()), t.TempDir()
	mark := f.turn("s", Mark{}, t.TempDir(), "one\n")
	const other = "sessions/rollout-2027-01-02T10-00-00-another.jsonl"
	assert.OK(t, os.Mkdir(filepath.Join(home, sessionsDir), 0o700))
	for _, name := range []string{"sessions/" + filepath.Base(rollout), "sessions/" + tempPrefix + "1", other} {
		assert.OK(t, os.WriteFile(filepath.Join(home, name), []byte("old\n"), 0o600))
		assert.OK(t, os.Chtimes(filepath.Join(home, name), time.Time{}, time.Now().Add(-2*tempLife)))
	}
	f.restores("s", mark, home, "one\n", true)
	if got := filesIn(t, home); !slices.Equal(got, []string{rollout, other}) {
		t.Errorf("the home holds %q", got)
	}
	assert.OK(t, errors.Join(RemoveLocal(mark, home), RemoveLocal(mark, home)))
	if got := filesIn(t, home); !slices.Equal(got, []string{other}) {
		t.Errorf("after RemoveLocal the home holds %q", got)
	}
}

func TestWorkersSharingAHomeGetOneFile(t *testing.T) {
	f, home := setup(t, natstest.New(t).URL()), t.TempDir()
	mark := f.turn("s", Mark{}, t.TempDir(), noise(1<<20))
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			if _, _, err := f.Restore(t.Context(), "s", mark, home); err != nil {
				t.Error(err)
			}
			grow(t, home, "x\n")
		})
	}
	workers.Wait()
	f.restores("s", mark, home, noise(1<<20)+"x\nx\nx\nx\n", false)
}

// Owners come and go, and some archive without ever recording their mark.
func TestOnlyRecordedTurnsAreRestored(t *testing.T) {
	f, run := setup(t, natstest.New(t).URL()), 0
	rapid.Check(t, func(rt *rapid.T) {
		run++
		session, homes := fmt.Sprint("s", run), []string{t.TempDir(), t.TempDir()}
		want := "start\n"
		mark := f.turn(session, Mark{}, homes[0], want)
		for i := range rapid.IntRange(1, 3).Draw(rt, "turns") {
			home := homes[rapid.IntRange(0, 1).Draw(rt, "home")]
			line := fmt.Sprint(i, noise(rapid.IntRange(0, 2*tailSize).Draw(rt, "size")))
			path, _, err := f.Restore(t.Context(), session, mark, home)
			assert.OK(t, err)
			local, err := os.ReadFile(path)
			if err != nil || !bytes.HasPrefix(local, []byte(want)) {
				rt.Fatalf("turn %d did not start from the recorded history: %v", i, err)
			}
			if next := f.turn(session, mark, home, line); rapid.Bool().Draw(rt, "recorded") {
				mark, want = next, string(local)+line
			}
		}
		f.restores(session, mark, t.TempDir(), want, true)
	})
}

func TestRestoreRefusesWhatItCannotTrust(t *testing.T) {
	f := setup(t, natstest.New(t).URL())
	lose := func(seq uint64) { assert.OK(t, f.history.DeleteMsg(t.Context(), seq)) }
	for name, c := range map[string]struct {
		spoil func(session string, m *Mark)
		want  error
	}{
		"first":    {func(_ string, m *Mark) { lose(m.First) }, ErrLost},
		"middle":   {func(_ string, m *Mark) { lose(m.First + 1) }, ErrLost},
		"last":     {func(_ string, m *Mark) { lose(m.Seq) }, ErrLost},
		"another":  {func(_ string, m *Mark) { m.Seq = f.turn("other", Mark{}, t.TempDir(), "x\n").Seq }, ErrLost},
		"checksum": {func(_ string, m *Mark) { m.Sum++ }, ErrLost},
		"escape":   {func(_ string, m *Mark) { m.Name = "../../" + filepath.Base(rollout) }, ErrLost},
		"name":     {func(_ string, m *Mark) { m.Name = "config.toml" }, ErrLost},
		"mark":     {func(_ string, m *Mark) { m.Version++ }, store.ErrNewer},
		"piece": {func(session string, m *Mark) {
			ack, err := f.js.Publish(t.Context(), f.private.History(session), bytes.Repeat([]byte{store.Format + 1}, 20))
			assert.OK(t, err)
			m.Seq = ack.Sequence
		}, store.ErrNewer},
	} {
		origin, home, mark := t.TempDir(), t.TempDir(), Mark{}
		for range 3 {
			mark = f.turn(name, mark, origin, "line\n")
		}
		c.spoil(name, &mark)
		_, _, err := f.Restore(t.Context(), name, mark, home)
		if left := filesIn(t, home); !errors.Is(err, c.want) || len(left) > 0 {
			t.Errorf("%s: got %v and the files %q, want %v and none", name, err, left, c.want)
		}
	}
}

func TestAppendRefusesAFileThatDiverged(t *testing.T) {
	f := setup(t, natstest.New(t).URL())
	mark := f.turn("s", Mark{}, t.TempDir(), "one\n")
	for _, path := range []string{grow(t, t.TempDir(), "ONE\ntwo\n"), grow(t, t.TempDir(), ""), filepath.Join(t.TempDir(), rollout)} {
		_, err := f.Append(t.Context(), "s", mark, path, nil)
		wantError(t, err, ErrDiverged)
	}
}

func TestAFullStreamIsPermanent(t *testing.T) {
	f := setup(t, natstest.New(t).URL(), func(c *jetstream.StreamConfig) { c.MaxBytes = pieceSize })
	text, seen := noise(pieceSize/2), 0
	mark, err := f.Append(t.Context(), "s", Mark{Thread: thread}, grow(t, t.TempDir(), text+noise(pieceSize)), func(lines []byte) { seen += len(lines) })
	wantError(t, err, store.ErrFull)
	if seen != len(text) {
		t.Errorf("saw %d bytes, want the %d that were stored", seen, len(text))
	}
	f.restores("s", mark, t.TempDir(), text, true)
}

func TestAnOutageCanBeRetried(t *testing.T) {
	proxy := natstest.NewProxy(t, natstest.New(t).Addr())
	f, home := setup(t, proxy.URL()), t.TempDir()
	mark := f.turn("s", Mark{}, home, "one\n")
	proxy.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	mark, err := f.Append(ctx, "s", mark, grow(t, home, "two\n"), nil)
	wantError(t, err, store.ErrUnavailable)
	_, _, err = f.Restore(ctx, "s", mark, t.TempDir())
	wantError(t, err, store.ErrUnavailable)
	proxy.Resume()
	f.restores("s", f.turn("s", mark, home, ""), t.TempDir(), "one\ntwo\n", true)
}

func TestALostRequestDoesNotWaitForTheCallersDeadline(t *testing.T) {
	server := natstest.New(t)
	proxy := natstest.NewProxy(t, server.Addr())
	f := setup(t, proxy.URL())
	mark := f.turn("s", Mark{Thread: thread}, t.TempDir(), "one\n")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	proxy.BlackHole()
	defer proxy.Resume()
	_, _, err := f.Restore(ctx, "s", mark, t.TempDir())
	wantError(t, err, store.ErrUnavailable)
	assert.OK(t, ctx.Err())
}

func TestTrimAndForgetSpareWhatIsInUse(t *testing.T) {
	f, home := setup(t, natstest.New(t).URL()), t.TempDir()
	left := func(err error, want uint64) {
		t.Helper()
		if got := f.pieces(); err != nil || got != want {
			t.Fatalf("%d pieces are left, want %d: %v", got, want, err)
		}
	}
	f.turn("s", Mark{}, t.TempDir(), "before the reset\n")
	left(f.Forget(t.Context(), "s", Mark{}), 1)
	neighbour := f.turn("S", Mark{}, t.TempDir(), "neighbour\n")
	mark := f.turn("s", Mark{}, home, "after\n")
	left(f.Trim(t.Context(), "s", Mark{Thread: thread}), 3)
	left(f.Trim(t.Context(), "s", mark), 2)
	f.restores("s", mark, t.TempDir(), "after\n", true)

	f.turn("s", mark, home, "never recorded\n")
	reborn := f.turn("s", Mark{}, t.TempDir(), "the name is used again\n")
	left(f.Forget(t.Context(), "s", mark), 2)
	f.restores("s", reborn, t.TempDir(), "the name is used again\n", true)
	left(f.Forget(t.Context(), "s", reborn), 1)
	if f.Forget(t.Context(), subjects.Any, reborn) == nil {
		t.Error("a wildcard was taken for a session")
	}
	f.restores("S", neighbour, t.TempDir(), "neighbour\n", true)
}

func TestRestoreOnACluster(t *testing.T) {
	f := setup(t, natstest.NewCluster(t).URL(), func(c *jetstream.StreamConfig) { c.Replicas = 3 })
	home, mark, want := t.TempDir(), Mark{}, ""
	for i := range 100 { // enough to be read in batches
		want += noise(i)
		if mark = f.turn("s", mark, home, noise(i)); i%21 == 0 {
			f.restores("s", mark, t.TempDir(), want, true)
		}
	}
}
