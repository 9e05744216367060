package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

func TestEveryKindOfChangeMovesAndApplies(t *testing.T) {
	f := newFleet(t)
	for name, script := range map[string]string{
		"content": `echo A >a; rm b; chmod +x c; mv d src/d; : >empty; head -c 300000 /dev/urandom >binary
			printf 'crlf \r\nno end' >crlf; printf '\351\n' >latin1; echo '* text=auto ident' >.gitattributes`,
		"names":   `for f in 'with space' "$(printf 'new\nline')" "$(printf 'caf\351')" é '"q"' ./-rf ':(top)x' '*'; do echo x >"$f"; done`,
		"types":   `rm -r a b c src lib; ln -s /nowhere a; mkdir b; echo x >b/x; echo x >src; mkdir new; echo x >new/f; ln -s new lib; mkfifo c pipe`,
		"commits": `echo x >new; git rm -q a; git add .; git commit -qm mine; git checkout -qb topic; echo y >>new`,
		"nested": `git init -q empty; echo x >empty/x; git init -q empty/deeper; echo y >empty/deeper/y; git clone -q . clone
			rm a; git clone -q . a; cd src; git init -q; echo z >z`,
	} {
		t.Run(name, func(t *testing.T) {
			f := f
			f.TB = t
			here, state := f.worker(Config{}).turn(State{}, inApp(""), script)
			want := snapshot(t, here.Root)
			there, moved := f.worker(Config{}).turn(state, schema.Job{}, "")
			if !there.Restored || moved != state {
				t.Errorf("restored %v, and the state went from %+v to %+v", there.Restored, state, moved)
			}
			sameFiles(t, there.Root, want)
			if name != "content" { // whose attributes would make git apply convert it
				sameFiles(t, f.applied(state), want)
			} else {
				sh(t, f.applied(state), "cmp binary "+there.Root+"/binary; test -x c; test ! -e b")
			}
		})
	}
}

func TestAStaleCheckoutIsNeverUsed(t *testing.T) {
	f := newFleet(t)
	a, b := f.worker(Config{}), f.worker(Config{})
	_, first := a.turn(State{}, inApp(""), "echo A >new; touch build.log; mkdir empty")
	_, first = a.turn(first, inDir("empty"), "")
	_, second := b.turn(first, schema.Job{}, "cd ..; test ! -e build.log; echo B >>new")
	place, third := a.turn(second, inDir("."), `test "$(xargs <new)" = "A B"; echo A >>new`)
	if !place.Restored {
		t.Error("A's checkout was not rebuilt")
	}

	// What A did on top of the record goes on, saved or not, until the record changes.
	a.turn(third, schema.Job{}, "touch unrecorded")
	sh(t, place.Root, "touch unsaved")
	a.turn(third, schema.Job{}, "test -f unrecorded -a -f unsaved")
	_, undone := b.turn(third, schema.Job{}, "test ! -e unrecorded; rm new")
	if undone.Patch != "" {
		t.Errorf("with every change undone there is the patch %s", undone.Patch)
	}
	_, err := a.Save(t.Context(), "s", undone)
	refused(t, err, schema.CodeArchiveFailed, "replaced")
	a.turn(undone, schema.Job{}, `test -z "$(git status --porcelain)"`)
}

func TestOnlyTheRecordedPatchIsKept(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	holds := func(err error, patches uint64) {
		t.Helper()
		if got := f.stored(); err != nil || got != 2*patches {
			t.Fatalf("the bucket has %d messages, want %d patches: %v", got, patches, err)
		}
	}
	_, first := w.turn(State{}, inApp(""), "touch new")
	sent := f.js.Conn().Stats().OutMsgs
	if _, same := w.turn(first, schema.Job{}, "touch new a ignored.log"); same != first || f.js.Conn().Stats().OutMsgs != sent {
		t.Error("an unchanged checkout was uploaded")
	}
	_, second := w.turn(first, schema.Job{}, "touch newer")
	holds(w.Drop(t.Context(), second, second), 2)
	holds(w.Drop(t.Context(), first, second), 1)
	holds(w.Drop(t.Context(), first, second), 1)
	refused(t, f.worker(Config{}).try(first, schema.Job{}), schema.CodeWorkspaceUnavailable, "missing")

	w.turn(second, schema.Job{}, "touch unrecorded")
	record := func(session string) (State, error) { return map[string]State{"s": second}[session], nil }
	holds(w.DropOrphans(t.Context(), time.Now().Add(-time.Hour), record), 2)
	holds(w.DropOrphans(t.Context(), time.Now().Add(time.Hour), record), 1)
	f.worker(Config{}).turn(second, schema.Job{}, "test -f newer")
}

func TestChangesThatCannotBeSavedStayInTheCheckout(t *testing.T) {
	w := newFleet(t).worker(Config{})
	place, state := w.turn(State{}, inApp(""), "touch saved")
	for script, words := range map[string]string{"truncate -s 100G big": `"big"`, "head -c 5000000 /dev/urandom >big": "full"} {
		sh(t, place.Root, "touch kept; "+script)
		same, err := w.Save(t.Context(), "s", state)
		if refused(t, err, schema.CodeArchiveFailed, words); same != state {
			t.Errorf("the state became %+v", same)
		}
		_, state = w.turn(state, schema.Job{}, "test -f kept; rm big")
	}
}

func TestAFailureOfNATSCanBeRetried(t *testing.T) {
	f := newFleet(t)
	w, bucket := f.worker(Config{}), subjects.Default.FilesBucket()
	place, state := w.turn(State{}, inApp(""), "touch first")
	sh(t, place.Root, "touch second")
	must(t, f.js.DeleteObjectStore(t.Context(), bucket)) // as on a server that is still starting
	_, errSave := w.Save(t.Context(), "s", state)
	if err := f.worker(Config{}).try(state, schema.Job{}); !errors.Is(err, store.ErrUnavailable) || !errors.Is(errSave, store.ErrUnavailable) {
		t.Errorf("Prepare gave %v, and Save %v", err, errSave)
	}
	_, err := f.js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: bucket})
	must(t, err)
	_, state = w.turn(state, schema.Job{}, "")
	f.worker(Config{}).turn(state, schema.Job{}, "test -f first -a -f second")
}

func TestNothingOfTheAgentsRunsThroughGit(t *testing.T) {
	f, marker := newFleet(t), filepath.Join(t.TempDir(), "ran")
	// The operator's own configuration has a filter that attributes could name.
	global := filepath.Join(t.TempDir(), "gitconfig")
	sh(t, f.origin, `git init -q sub; git -C sub commit -qm sub --allow-empty; git add sub 2>&1; git commit -qm sub
		for k in clean smudge; do git config -f `+global+` filter.x.$k 'touch `+marker+`; cat'; done`)
	t.Setenv("GIT_CONFIG_GLOBAL", global)
	configure := `for dir in . sub nested; do (cd $dir; git init -q; git commit -qm mine --allow-empty; echo changed >>a
		printf '#!/bin/sh\ntouch ` + marker + `\n' >run; chmod +x run; echo '* filter=x diff=x' >.gitattributes
		mkdir -p .git/hooks; for h in post-index-change post-checkout reference-transaction; do cp run .git/hooks/$h; done
		for k in diff.external diff.x.textconv filter.x.clean core.fsmonitor; do git config -f .git/config $k $PWD/run; done); done
		rm -f ` + marker
	a := f.worker(Config{})
	place, state := a.turn(State{}, inApp(""), "mkdir nested; "+configure)
	_, state = a.turn(state, schema.Job{}, "mv .git nested/moved.log; echo gitdir: nested/moved.log >.git; mkdir .GIT; touch .GIT/config git~1; echo x >>b")
	f.worker(Config{}).turn(state, schema.Job{}, "test -f nested/run -a ! -e .GIT; grep x b; echo x >>c")
	if _, err := os.Stat(marker); err == nil {
		t.Fatal("the worker's git ran the agent's program")
	}
	sh(t, place.Root, "git status; test -f "+marker) // An ordinary git would have.
}

// BenchmarkCheckout uses a repository of 2,000 files.
func BenchmarkCheckout(b *testing.B) {
	f := newFleet(b)
	sh(b, f.origin, "seq 1000000 | split -l 500 -a 3 - src/f; git add .; git commit -qm many")
	w := f.worker(Config{})
	place, state := w.turn(State{}, inApp(""), "echo x >>a; sleep 1")
	measure := func(name string, op func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(b, op())
			}
		})
	}
	save := func() error { _, err := w.Save(b.Context(), "s", state); return err }
	measure("prepare-current", func() error { return w.try(state, schema.Job{}) })
	measure("save-unchanged", save)
	sh(b, place.Root, "echo y >>a")
	measure("save", save)
	measure("prepare-fresh", func() error { return w.try(State{}, inApp("")) })
}
