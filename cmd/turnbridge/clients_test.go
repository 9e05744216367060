//go:build unix

package main

import (
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestBatchIsCheckedFirstAndSafeToSendAgain(t *testing.T) {
	w := newWorld(t)
	w.serve()
	w.model.Handle(recall)
	good := "\ufeff{\"prompt\":\"a\"}\r\n\r\n{\"prompt\":\"a\"}\r\n{\"prompt\":\"b\",\"session\":\"other\"}\r\n"
	w.piped(good+`{"prompt":"c","sandbx":"read-only"}`).run(exitUsage, "submit", "-s", "s", "-b", "-").says("line 5: sandbx")
	w.piped(good).run(exitUsage, "submit", "-s", "s").says("--batch")
	w.run(0, "sessions").says("no sessions")

	answers := func(text string, code int) (all []string) {
		for _, r := range lines[receipt](w.run(code, "submit", "-s", "s", "--wait", "--json", "--batch", w.write("jobs.jsonl", text))) {
			all = append(all, fmt.Sprint(r.Line, " ", r.Session, " ", r.Result.Status, " ", r.Result.Text))
		}
		return all
	}
	want := []string{"1 s completed a", "3 s completed a|a", "4 other completed b"}
	if got := answers(good, 0); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	want = append(want, "5 s completed a|a|c", "6 s failed ")
	if got := answers(good+`{"prompt":"c"}`+"\n"+`{"prompt":"d","network":true}`, exitFailed); !slices.Equal(got, want) {
		t.Errorf("the second time, got %q", got)
	}
}

func TestSteerMailCancelAndLookUps(t *testing.T) {
	w := newWorld(t).with("TURNBRIDGE_SESSION=docs")
	w.serve()
	w.model.On("slow", working)
	w.run(exitNotFound, "result")
	w.run(0, "steer", "--wait", "for later").says("waits in the mailbox")
	w.run(0, "steer", "--wait", "--id", "m0", "once")
	w.run(0, "steer", "--wait", "--id", "m0", "once").says("was sent before")
	w.run(exitUsage, "steer", "--wait", "--id", "m0", "another body").says("id_conflict")
	w.run(0, "sessions", "docs").says("for later")
	w.run(exitNotFound, "result").says("has no job")
	w.run(0, "mail", "--from", "ci", "--id", "m1", "wake up").says("m1 is stored")
	all := w.start("watch", "--replay")
	all.await(all.out, `(?s)session docs.*wake up.*✓ completed`)
	all.signal(syscall.SIGINT).exits(0)

	w.run(0, "submit", "--id", "j1", "--metadata", `{"n":1}`, "slow").prints("docs j1\n")
	job := w.start("watch", "j1")
	job.await(job.out, "thinking hard")
	w.run(exitUnfinished, "result", "j1").says("is running")
	w.run(exitUnfinished, "result", "j1", "--json").says(`"session":"docs"`, `"state":"running"`)
	w.run(0, "sessions").says("docs", "running", "j1")
	w.run(0, "__complete", "result", "--session", "").says("docs\n")
	w.run(exitNotFound, "cancel", "j2")
	w.run(exitUsage, "cancel", "")
	w.run(0, "cancel", "j1")
	job.exits(exitCancelled)
	if r := lines[receipt](w.run(exitCancelled, "result", "--json"))[0]; r.ID != "j1" || string(r.Result.Metadata) != `{"n":1}` {
		t.Errorf("the latest result is %+v", r)
	}
	w.run(exitUsage, "submit", "--id", "j1", "--wait", "another body").says("another id")
	if n := len(lines[schema.Event](w.run(0, "watch", "--no-follow", "--type", "turn.finished", "--json"))); n != 2 {
		t.Errorf("%d results are stored, want 2", n)
	}
	w.run(0, "watch", "--no-follow", "--type", "turn.completed").prints("").says("no known type")
}

func TestASenderThatMayNotReadIsToldWhatIsStored(t *testing.T) {
	bus := natstest.New(t, natstest.Tweak(func(o *server.Options) {
		o.Users = []*server.User{{Username: "worker", Password: "x"}, {Username: "sender", Password: "x", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: []string{"codex.turn.s", "codex.steer.s"}},
		}}}
	}))
	w := newWorld(t).with("TURNBRIDGE_NATS_URL=nats://sender:x@"+bus.Addr(), "TURNBRIDGE_SESSION=s")
	clienttest.New(t, bus.URL(), nats.UserInfo("worker", "x"))
	w.run(exitFailed, "submit", "--wait", "x").says("job seq-1 in session s is stored", "permissions")
	w.run(exitFailed, "steer", "--wait", "x").says("message seq-2 is stored", "permissions")
}

func TestMistakesAreNamed(t *testing.T) {
	w := newWorld(t)
	for want, args := range map[string][]string{
		"submit":                      {"sumbit"},
		"unknown flag":                {"run", "--sandbx", "x"},
		"the prompt is empty":         {"run"},
		"not both":                    {"run", "-f", "prompt.md", "x"},
		"no such file":                {"run", "-f", "prompt.md"},
		"is not UTF-8":                {"run", "-f", w.write("latin.txt", "caf\xe9")},
		"is larger than 8 MiB":        {"run", "-f", "/dev/zero"},
		`mode: "yolo"`:                {"run", "--mode", "yolo", "x"},
		"with a unit":                 {"run", "--timeout", "5", "x"},
		"--metadata is not valid":     {"run", "--metadata", "{", "x"},
		"--history: unknown field":    {"run", "--history", `[{"role":"user","txt":"x"}]`, "x"},
		"is not a PNG":                {"run", "-i", w.write("text.png", "text"), "x"},
		"only letters":                {"run", "-s", "a.b", "x"},
		"no session is named":         {"submit", "x"},
		"looks like a batch":          {"submit", "-s", "s", "jobs.jsonl"},
		"none of the others can be":   {"submit", "-b", "jobs.jsonl", "--id", "x"},
		"accepts between 1 and 2 arg": {"decide"},
		"name a shell":                {"completion", "tcsh"},
	} {
		w.run(exitUsage, args...).says(want).prints("")
	}
	w.with("TURNBRIDGE_MAX_SANBOX=read-only").run(exitUsage, "serve").says("did you mean TURNBRIDGE_MAX_SANDBOX?")
	w.with("TURNBRIDGE_MAX_SANBOX=read-only").run(0, "version").says("turnbridge ")
	w.run(exitUnavailable, "sessions").says("no local worker", "turnbridge serve")
	w.run(exitUnavailable, "env").prints("")
	w.with("TURNBRIDGE_CODEX_BIN="+w.path("missing")).run(exitUnavailable, "run", "x").says("executable not found")
	w.run(0, "completion", "bash").says("__start_turnbridge")
	w.mkdir("state")
	w.write("state/format", "2\n")
	for _, args := range [][]string{{"serve"}, {"run", "x"}, {"sessions"}} {
		w.run(exitFailed, args...).says("has format 2", "upgrade")
	}
}

func TestEveryJobFieldHasAFlagAndEveryCommandAnExample(t *testing.T) {
	cmd := &cobra.Command{}
	addJobFlags(cmd)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[schema.Job]()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		flag := strings.NewReplacer("_", "-", "images", "image").Replace(name)
		if name != "" && name != "prompt" && cmd.Flag(flag) == nil {
			t.Errorf("the field %s has no flag", name)
		}
	}
	for _, command := range new(app).root().Commands() {
		if !strings.Contains(command.Example, "turnbridge "+command.Name()) {
			t.Errorf("%s has no example", command.Name())
		}
	}
}

func TestDoctor(t *testing.T) {
	w := newWorld(t)
	w.run(0, "doctor").says("ok    nats", "ok    jetstream", "ok    codex      version "+rig.CodexVersion, "ok    login", "ok    sandbox", "!fail")
	plain := natstest.New(t, natstest.Tweak(withoutJetStream))
	w.with("TURNBRIDGE_NATS_URL="+plain.URL(), "TURNBRIDGE_CODEX_BIN="+w.path("missing")).run(exitFailed, "doctor").
		says("fail  jetstream", "--jetstream", "fail  codex", "npm install")
	// A bubblewrap that fails as it does where user namespaces are forbidden.
	w.mkdir("bin")
	w.must(syscall.Chmod(w.write("bin/bwrap", "#!/bin/sh\n[ \"$1\" = --help ] && echo --argv0 --perms --as-pid-1 && exit\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n"), 0o755))
	loggedOut := rig.Home(t, w.model, "model_providers.mock.requires_openai_auth=true")
	broken := w.with("PATH="+w.path("bin")+":/usr/bin:/bin", "TURNBRIDGE_CODEX_HOME="+loggedOut).run(exitFailed, "doctor")
	broken.says("fail  login", "codex login")
	if runtime.GOOS == "linux" {
		broken.says("fail  sandbox", "user namespaces")
	}
}
