package workspace

import (
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// plain is a worker whose state directory is inside its workspace, as when that is a home directory.
func plain(t testing.TB, script string) worker {
	root := filepath.Join(t.TempDir(), "root")
	must(t, os.Mkdir(root, 0o700))
	m, err := New(Config{Root: root, StateDir: filepath.Join(root, "state")}, nil, subjects.Default)
	must(t, err)
	sh(t, root, "echo secret >../outside; echo secret >state/token; "+script)
	return worker{m, t}
}

func TestCwd(t *testing.T) {
	w := plain(t, "mkdir -p a/b ../root2; touch file; ln -s a/b in; ln -s .. out; ln -s $PWD/a absolute")
	for cwd, want := range map[string]string{"": "", ".": "", "a/": "a", "in": "a/b", "in/..": "a", "absolute": "a", w.root + "/a/b": "a/b"} {
		if place, state := w.turn(State{}, inDir(cwd), ""); state.Cwd != want || place.Cwd != filepath.Join(w.root, want) {
			t.Errorf("%q gave %q and %q, want %q", cwd, place.Cwd, state.Cwd, want)
		}
	}
	for _, cwd := range []string{"..", "out", "/", "../root2", "../missing", "state"} {
		refused(t, w.try(State{}, inDir(cwd)), schema.CodeForbidden, "cwd: ")
	}
	for _, cwd := range []string{"missing", "file", "a\x00", strings.Repeat("a/", maxPath)} {
		refused(t, w.try(State{}, inDir(cwd)), schema.CodeInvalidJob, "cwd: ")
	}

	_, state := w.turn(State{}, inDir("a/b"), "")
	w.turn(state, schema.Job{}, "cd ..; rmdir b")
	refused(t, w.try(state, schema.Job{}), schema.CodeInvalidJob, "the session's last")
	if place, _ := w.turn(state, schema.Job{Reset: true}, ""); place.Cwd != w.root {
		t.Errorf("after a reset the job runs in %s", place.Cwd)
	}
}

func TestPromptFile(t *testing.T) {
	w := plain(t, `echo above >above; mkdir -p job/denied; cd job; printf '\357\273\277hi\r\n' >bom; printf '\377\376h\0i\0' >utf16
		ln -s $PWD/bom absolute; printf '\377x' >binary; echo >blank; mkfifo pipe; ln -s ../../outside out; ln -s ../.. up
		echo secret >denied/f; ln -s denied alias; echo secret >key; ln key hard; truncate -s 1G huge; truncate -s 1000001 long`)
	place, _ := w.turn(State{}, inDir("job"), "")
	hidden := []string{"denied", filepath.Join(place.Cwd, "key"), "/no/such/path"}
	for file, want := range map[string]string{"bom": "hi\r\n", "utf16": "hi", "absolute": "hi\r\n", place.Cwd + "/utf16": "hi"} {
		if got, err := place.Prompt(file, hidden...); got != want || err != nil {
			t.Errorf("%s gave %q, %v", file, got, err)
		}
	}
	for _, file := range []string{"../above", "out", "up/outside", w.root + "/above", "denied/f", "alias/f", "key", "hard"} {
		_, err := place.Prompt(file, hidden...)
		refused(t, err, schema.CodeForbidden, "prompt_file: ")
	}
	for file, words := range map[string]string{"binary": "UTF-8", "blank": "empty", "pipe": "regular", ".": "regular", "missing": "no such file", "huge": "limit", "long": "limit"} {
		_, err := place.Prompt(file, hidden...)
		refused(t, err, schema.CodeInvalidJob, words)
	}
	_, err := place.Prompt("bom", filepath.Dir(w.root))
	refused(t, err, schema.CodeForbidden, "may not be read")
	place, _ = w.turn(State{}, schema.Job{}, "")
	_, err = place.Prompt("state/token")
	refused(t, err, schema.CodeForbidden, "may not be read")
}

func TestPromptFileWhileItsDirectoryBecomesALink(t *testing.T) {
	w := plain(t, "mkdir real; echo fine >real/token; ln -s state link")
	place, _ := w.turn(State{}, schema.Job{}, "")
	var (
		swapper sync.WaitGroup
		stop    atomic.Bool
	)
	defer swapper.Wait()
	defer stop.Store(true)
	swapper.Go(func() {
		for dir := filepath.Join(w.root, "dir"); !stop.Load(); {
			for _, name := range []string{"real", "link"} {
				if err := errors.Join(os.Rename(filepath.Join(w.root, name), dir), os.Rename(dir, filepath.Join(w.root, name))); err != nil {
					t.Error(err)
				}
			}
		}
	})
	for range 3000 {
		if text, err := place.Prompt("dir/token"); err == nil && text != "fine\n" {
			t.Fatalf("read %q", text)
		}
	}
}

func TestImages(t *testing.T) {
	const png = "\x89PNG\r\n\x1a\npixels"
	encoded := base64.StdEncoding.EncodeToString([]byte(png))
	w := plain(t, `printf '\211PNG\r\n\032\npixels' >pic.jpg; echo text >text.png; cp pic.jpg ../out.png; ln -s ../out.png link
		cp pic.jpg big; truncate -s 8M big; cp pic.jpg huge; truncate -s 1G huge`)
	place, _ := w.turn(State{}, schema.Job{}, "")
	images := []string{"pic.jpg", "data:image/png;base64," + encoded, "DATA:image/jpeg;BASE64," + encoded[:8] + "\r\n" + encoded[8:] + "\n"}
	if got, err := place.Images(images); err != nil || !slices.Equal(got, slices.Repeat(images[1:2], 3)) {
		t.Errorf("got %q, %v", got, err)
	}
	for image, words := range map[string]string{
		"text.png": "not a PNG", "huge": "limit", "missing": "no such file", "": "regular", "https://example.invalid/a.png": "not fetched",
		"data:image/png;base64,!": "data URL", "data:image/svg+xml,<svg/>": "data URL", "data:image/png;base64,aGk=": "not a PNG",
	} {
		_, err := place.Images([]string{"pic.jpg", image})
		refused(t, err, schema.CodeInvalidJob, "images[1]: ")
		refused(t, err, schema.CodeInvalidJob, words)
	}
	_, err := place.Images([]string{"big", "big", "big"})
	refused(t, err, schema.CodeInvalidJob, "together")
	for _, image := range []string{"link", "pic.jpg"} {
		_, err = place.Images([]string{image}, "pic.jpg")
		refused(t, err, schema.CodeForbidden, "images[0]: ")
	}
}

func TestDisk(t *testing.T) {
	for name, before := range map[string]func(*os.Root){"attribute": func(*os.Root) {}, "file": writeLabel} {
		t.Run(name, func(t *testing.T) {
			parent := t.TempDir()
			on := func(dir string) worker {
				m, err := New(Config{Root: filepath.Join(parent, dir), StateDir: t.TempDir()}, nil, subjects.Default)
				must(t, err)
				return worker{m, t}
			}
			sh(t, parent, "git init -q ws; ln -s ws alias")
			root, err := os.OpenRoot(filepath.Join(parent, "ws"))
			must(t, err)
			before(root)
			root.Close()

			ids := make([]string, 4)
			var starting sync.WaitGroup
			for i := range ids {
				w := on("alias")
				starting.Go(func() { ids[i] = w.Disk() })
			}
			starting.Wait()
			w := on("ws")
			state := State{Version: 1, Disk: w.Disk()}
			if !slices.Equal(slices.Compact(ids), []string{state.Disk}) {
				t.Errorf("workers on one directory have the disks %q and %q", ids, state.Disk)
			}
			if status := sh(t, w.root, "git status --porcelain; touch new; cp -a . ../copy"); status != "" {
				t.Errorf("git status shows %s", status)
			}
			must(t, on("ws").try(state, schema.Job{}))
			refused(t, on("copy").try(state, schema.Job{}), schema.CodeWorkspaceUnavailable, "reset")

			sh(t, parent, "rm -rf ws; mkdir ws")
			refused(t, on("ws").try(state, schema.Job{}), schema.CodeWorkspaceUnavailable, "reset")
			refused(t, w.try(state, schema.Job{}), schema.CodeWorkspaceUnavailable, "reset")
			if _, fresh := w.turn(state, schema.Job{Reset: true}, ""); fresh.Disk != "" {
				t.Error("a reset kept the disk")
			}
		})
	}
}

func TestDiskOfAReadOnlyWorkspace(t *testing.T) {
	disk := func(dir string) string {
		must(t, os.Chmod(dir, 0o555))
		m, err := New(Config{Root: dir, StateDir: t.TempDir()}, nil, subjects.Default)
		must(t, err)
		return m.Disk()
	}
	dir := t.TempDir()
	if first, again, other := disk(dir), disk(dir), disk(t.TempDir()); first != again || first == other {
		t.Errorf("the disk is %q, then %q, and another directory's is %q", first, again, other)
	}
}

func BenchmarkPreparePlain(b *testing.B) {
	w := plain(b, "mkdir -p a/b")
	for name, state := range map[string]State{"root": {Disk: w.Disk()}, "cwd": {Disk: w.Disk(), Cwd: "a/b"}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := w.try(state, schema.Job{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
