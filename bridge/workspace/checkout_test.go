package workspace

import (
	"context"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

func TestRefs(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	_, first := w.turn(State{}, inApp(""), "")
	sh(t, f.origin, `git tag -am v1 v1; git branch old/work; git commit -qm second --allow-empty
		git update-ref refs/pull/1/head $(git commit-tree -m pull -p HEAD HEAD^{tree})`)
	head, pull := sh(t, f.origin, "git rev-parse HEAD"), sh(t, f.origin, "git rev-parse refs/pull/1/head")
	for _, c := range [][2]string{
		{"", head}, {"main", head}, {"origin/main", head}, {"v1", first.Commit}, {"old/work", first.Commit},
		{first.Commit[:8], first.Commit}, {pull, pull}, {"refs/pull/1/head", pull}, {"refs/heads/main", head},
	} {
		if place, state, err := w.Prepare(t.Context(), "s", State{}, inApp(c[0])); err != nil || state.Commit != c[1] || place.Restored {
			t.Errorf("%q gave %s, %v, want %s", c[0], state.Commit, err, c[1])
		}
	}
	sh(t, f.origin, "git branch -D old/work")
	for _, ref := range []string{"old/work", "refs/pull/2/head", strings.Repeat("1", 40)} {
		refused(t, w.try(State{}, inApp(ref)), schema.CodeInvalidJob, "has no branch, tag or commit")
	}
	for _, ref := range []string{"--help", "main~1", "a:b", "refs/*", "a b", "@{-1}", "../x", "+main"} {
		refused(t, w.Check(State{}, inApp(ref)), schema.CodeInvalidJob, "ref: ")
	}
}

func TestASessionKeepsItsRepositoryUntilReset(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{})
	place, state := w.turn(State{}, inApp("main"), "echo kept >new; echo prompt >src/p")
	named := func(repo, ref string) schema.Job { return schema.Job{Settings: schema.Settings{Repo: repo, Ref: ref}} }
	for _, job := range []schema.Job{{}, named("APP", ""), named("app", "main"), named("", state.Commit)} {
		if again, next := w.turn(state, job, "test -f new"); again != place || next != state {
			t.Errorf("%+v gave %+v and %+v", job, again, next)
		}
	}
	if text, err := place.Prompt("src/p", w.stateDir); text != "prompt\n" {
		t.Errorf("hiding the state directory hid the checkout: %v", err)
	}
	_, err := place.Prompt("src/p", "src")
	refused(t, err, schema.CodeForbidden, "prompt_file: ")
	refused(t, w.try(state, inDir("..")), schema.CodeForbidden, "cwd: ")
	refused(t, w.Check(state, named("other", "")), schema.CodeInvalidJob, "needs reset")
	refused(t, w.Check(state, named("app", "v2")), schema.CodeInvalidJob, "needs reset")
	refused(t, w.Check(State{Version: 1}, inApp("")), schema.CodeInvalidJob, "needs reset")
	refused(t, w.Check(State{}, named("", "main")), schema.CodeInvalidJob, "ref: needs repo")
	refused(t, w.Check(State{}, named(f.origin, "")), schema.CodeForbidden, "repo: ")
	refused(t, w.Check(State{Version: 2}, schema.Job{}), schema.CodeWorkspaceUnavailable, "upgrade this worker")
	refused(t, f.worker(Config{Repos: map[string]string{}}).Check(state, schema.Job{}), schema.CodeWorkspaceUnavailable, "REPOS")

	sh(t, f.origin, "git mv a moved; git commit -qm second")
	if place, fresh := w.turn(state, schema.Job{Reset: true}, "test ! -e new; test -f moved"); fresh.Patch != "" || fresh.Ref != "main" || place.Restored {
		t.Errorf("a reset gave %+v", fresh)
	}
	w.turn(state, schema.Job{}, "test -f new; test -f a") // if that reset was never recorded
}

func TestTheAgentsGitWorks(t *testing.T) {
	f := newFleet(t)
	shallow := t.TempDir()
	sh(t, f.origin, "git commit -qm second --allow-empty; git clone -q --depth 1 file://$PWD "+shallow)
	for origin, log := range map[string]string{f.origin: "second\nfirst", shallow: "second"} {
		place, _ := f.worker(Config{Repos: map[string]string{"app": origin}}).turn(State{}, inApp(""), "echo more >>a")
		if got := sh(t, place.Root, "git log --format=%s; git status --porcelain; git diff --name-only origin/main"); got != log+"\n M a\na" {
			t.Errorf("git printed %q", got)
		}
		if got := sh(t, place.Root, "cat .git/objects/info/alternates"); got != place.Borrowed {
			t.Errorf("the checkout borrows %s, not %s", got, place.Borrowed)
		}
	}
}

func TestSetupCommand(t *testing.T) {
	t.Setenv("TURNBRIDGE_PROVIDER_KEY", "secret")
	f := newFleet(t)
	setup := Config{SetupCommand: `test -z "$TURNBRIDGE_PROVIDER_KEY$(git status --porcelain)" || exit 9
		echo setup >>a; echo setup >>b; rm c; echo $$ >made; echo same >remade; echo setup >edited; echo key >env.log`}
	a, b := f.worker(setup), f.worker(setup)
	_, state := a.turn(State{}, inApp(""), "rm remade; echo same >remade")
	if state.Patch != "" {
		t.Error("what the setup command made is in a patch")
	}
	_, state = a.turn(state, schema.Job{}, "echo agent >>b; echo agent >edited; rm .gitignore")
	_, moved := b.turn(state, schema.Job{}, `test "$(cat a b edited | xargs)" = "a setup b setup agent agent"; test -f made; test ! -e c`)
	if moved != state {
		t.Errorf("moving changed the state from %+v to %+v", state, moved)
	}
	if got := sh(t, f.applied(state), "git status --porcelain"); got != "D .gitignore\n M b\n?? edited" {
		t.Errorf("the patch changes %q", got)
	}

	failing := f.worker(Config{SetupCommand: "seq 100000; echo no compiler >&2; exit 3"})
	for range 2 {
		err := failing.try(state, schema.Job{})
		refused(t, err, schema.CodeSetupFailed, "status 3")
		refused(t, err, schema.CodeSetupFailed, "100000\nno compiler")
	}
}

func TestCancelDuringSetup(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	w := newFleet(t).worker(Config{SetupCommand: "sleep 600", Run: func(ctx context.Context, p codex.Program) error {
		if p.Argv[0] != "git" {
			time.AfterFunc(20*time.Millisecond, func() { cancel(os.ErrClosed) })
		}
		return runUnwatched(ctx, p)
	}})
	if _, _, err := w.Prepare(ctx, "s", State{}, inApp("")); err != os.ErrClosed { //nolint:errorlint // The cause itself.
		t.Errorf("got %v, want the cancellation's cause", err)
	}
}

func TestCredentialsStayOutOfFilesArgumentsAndErrors(t *testing.T) {
	f := newFleet(t)
	git, err := exec.LookPath("git")
	must(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + f.origin, "GIT_HTTP_EXPORT_ALL=1"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user+":"+password != "bot:s3cret'/$x" && user+":"+password != "s3cret-token:" {
			w.Header().Set("WWW-Authenticate", "Basic")
			http.Error(w, "refused "+password, http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	for credentials, works := range map[string]bool{"bot:s3cret%27%2F%24x": true, "s3cret-token": true, "bot:s3cret-old": false, "s3cret-old": false} {
		w := f.worker(Config{
			Repos: map[string]string{"app": fmt.Sprintf("http://%s@%s/.git", credentials, server.Listener.Addr())},
			Run: func(ctx context.Context, p codex.Program) error {
				if strings.Contains(fmt.Sprint(p.Argv), "s3cret") {
					t.Errorf("ran %q", p.Argv)
				}
				return runUnwatched(ctx, p)
			},
		})
		err := w.try(State{}, inApp(""))
		if works {
			must(t, err)
		} else {
			refused(t, err, schema.CodeWorkspaceUnavailable, "could not be fetched")
		}
		if leaks := sh(t, w.stateDir, "grep -rl s3cret . || true"); leaks != "" || strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("the secret is in %q or in %v", leaks, err)
		}
	}
}

func TestWorkersShareAStateDirectory(t *testing.T) {
	f, shared := newFleet(t), t.TempDir()
	sessions := []string{"Work-1", "work-1", "WORK-1"}
	roots := make([]string, len(sessions))
	var preparing sync.WaitGroup
	for i, session := range sessions {
		w := f.worker(Config{StateDir: shared})
		preparing.Go(func() {
			place, _, err := w.Prepare(t.Context(), session, State{}, inApp(""))
			if roots[i] = strings.ToLower(place.Root); err != nil {
				t.Error(err)
			}
		})
	}
	preparing.Wait()
	if roots[0] == roots[1] || roots[1] == roots[2] {
		t.Errorf("where case is ignored, the checkouts are %q", roots)
	}

	w := f.worker(Config{StateDir: shared})
	sh(t, w.mirror("app").dir, "touch refs/remotes/origin/main.lock")
	sh(t, f.origin, "git commit -qm second --allow-empty")
	_, state := w.turn(State{}, inApp("main"), "touch new; mkdir -p cache.log/x; chmod -R a-w cache.log")
	must(t, w.Remove(t.Context(), "s", state))
	must(t, w.Remove(t.Context(), "s", state))
	local, err := w.Sessions()
	if err != nil || len(local) != len(sessions) {
		t.Fatalf("got %v, %v, want %q", local, err, sessions)
	}
	for _, l := range local {
		if time.Since(l.Used) > time.Hour {
			t.Errorf("%s was last used at %v", l.Session, l.Used)
		}
		must(t, w.Remove(t.Context(), l.Session, State{}))
	}
	if left := sh(t, shared, "find checkouts tracking -name '*-*'"); left != "" || f.stored() > 0 {
		t.Errorf("%q and %d messages are left", left, f.stored())
	}
}
