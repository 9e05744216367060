package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) {
	os.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	for _, name := range []string{"AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"} {
		os.Setenv("GIT_"+name, "test")
	}
	rig.Main(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func refused(t testing.TB, err error, code schema.Code, words string) {
	t.Helper()
	if refusal, ok := errors.AsType[*schema.Error](err); !ok || refusal == nil || refusal.Code != code || !strings.Contains(refusal.Message, words) {
		t.Errorf("got %v, want %s with %q", err, code, words)
	}
}

// snapshot describes each file under dir, outside any .git.
func snapshot(t testing.TB, dir string) map[string]string {
	files := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil:
		case info.IsDir() && info.Name() == ".git":
			return fs.SkipDir
		case info.Mode().IsRegular():
			data, _ := os.ReadFile(path)
			files[path[len(dir)+1:]] = fmt.Sprint(info.Mode()&0o100, digest(string(data)))
		case info.Mode()&fs.ModeSymlink != 0:
			files[path[len(dir)+1:]], err = os.Readlink(path)
		}
		return err
	}))
	return files
}

func sameFiles(t testing.TB, dir string, want map[string]string) {
	t.Helper()
	if got := snapshot(t, dir); !maps.Equal(got, want) {
		t.Fatalf("the files are\n%q, want\n%q", got, want)
	}
}

// fleet has a files bucket and a repository named app.
type fleet struct {
	testing.TB
	js     jetstream.JetStream
	files  jetstream.ObjectStore
	origin string
}

const bucketSize = 4 << 20

func newFleet(t testing.TB) fleet {
	js, err := jetstream.New(natstest.Connect(t, natstest.New(t).URL()))
	must(t, err)
	f := fleet{TB: t, js: js, origin: t.TempDir()}
	f.files, err = js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: subjects.Default.FilesBucket(), MaxBytes: bucketSize})
	must(t, err)
	sh(t, f.origin, `git init -qb main; mkdir src lib; for f in a b c d src/e lib/f; do echo $f >$f; done
		echo '*.log' >.gitignore; git add .; git commit -qm first`)
	return f
}

type worker struct {
	*Manager
	testing.TB
}

func (f fleet) worker(cfg Config) worker {
	if cfg.StateDir == "" {
		cfg.StateDir = f.TempDir()
	}
	if cfg.Repos == nil {
		cfg.Repos = map[string]string{"app": f.origin, "other": f.origin}
	}
	cfg.Root = f.TempDir()
	m, err := New(cfg, f.js, subjects.Default)
	must(f, err)
	return worker{m, f.TB}
}

func inApp(ref string) schema.Job {
	return schema.Job{Settings: schema.Settings{Repo: "app", Ref: ref}}
}

func inDir(cwd string) schema.Job { return schema.Job{Settings: schema.Settings{Cwd: cwd}} }

func (w worker) try(state State, job schema.Job) error {
	_, _, err := w.Prepare(w.Context(), "s", state, job)
	return err
}

// turn runs a script where the agent would run, and saves.
func (w worker) turn(state State, job schema.Job, script string) (Place, State) {
	w.Helper()
	place, state, err := w.Prepare(w.Context(), "s", state, job)
	must(w, err)
	sh(w, place.Cwd, script)
	state, err = w.Save(w.Context(), "s", state)
	must(w, err)
	return place, state
}

// applied returns a clone to which a user has applied the session's patch.
func (f fleet) applied(state State) string {
	f.Helper()
	dir := f.TempDir()
	_, name, err := subjects.Default.ParseDataref(state.Patch)
	must(f, err)
	must(f, f.files.GetFile(f.Context(), name, filepath.Join(dir, "patch")))
	sh(f, dir, "git clone -q "+f.origin+" clone; cd clone; git apply ../patch")
	return filepath.Join(dir, "clone")
}

// stored counts the bucket's messages: two for a small patch.
func (f fleet) stored() uint64 {
	status, err := f.files.Status(f.Context())
	must(f, err)
	return status.(*jetstream.ObjectBucketStatus).StreamInfo().State.Msgs
}
