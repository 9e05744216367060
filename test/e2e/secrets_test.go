package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// nowhere fails the test if a file below one of the directories holds the text.
func nowhere(t *testing.T, text string, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
					t.Errorf("%s holds %q", path, text)
				}
			}
			return nil
		}))
	}
}

// withProvider starts a worker on a private Codex home, and returns where it logs.
func withProvider(t *testing.T, e *bridgetest.Env, change func(*bridge.Config)) (*bridge.Worker, string) {
	logs := rig.Dir(t)
	file, err := os.Create(filepath.Join(logs, "log"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return e.Start(func(c *bridge.Config) {
		c.Codex.Home, c.Codex.ProviderURL = "", e.Model.URL()
		c.Log = slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}, change), logs
}

func scripted(prompt string) schema.Job {
	return schema.Job{Prompt: prompt, Settings: schema.Settings{Model: model.Name}}
}

func TestTheAgentFindsNoSecretAndNoOtherSession(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	const key = "sk-provider-0123456789"
	creds := filepath.Join(rig.Dir(t), "worker.creds")
	write(t, creds, "nats-seed-0123456789")
	w, logs := withProvider(t, e, func(c *bridge.Config) { c.Codex.ProviderKey, c.Codex.Secrets = key, []string{creds} })
	e.Complete("other", scripted("a private matter"))
	equal(t, "the provider's token", lastRequest(e).Token(), key)

	e.Model.On("snoop", model.Exec(fmt.Sprintf("env; cat /proc/*/environ %s; grep -rhao 'a private ma[t]ter' %s; echo the end", creds, e.Config.StateDir)), model.EchoTools)
	found := e.Complete("s", scripted("snoop")).Text
	contains(t, "what the agent found", found, "TURNBRIDGE_SESSION=s", "the end")
	for _, secret := range []string{key, "nats-seed", "a private matter"} {
		equal(t, "the agent found "+secret, strings.Contains(found, secret), false)
	}

	// A provider may quote the key that it refuses.
	e.Model.On("refused", model.Status(http.StatusBadRequest, `{"error":{"message":"bad key `+key+`"}}`))
	failed(t, e.Run("s", scripted("refused")), schema.CodeModelError, "bad key")
	e.Stop(w)
	nowhere(t, key, logs, e.NATS.StoreDir())
	nowhere(t, "a private matter", logs)
}

func TestEachJobHasItsOwnToken(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w, logs := withProvider(t, e, func(c *bridge.Config) { c.Codex.TokenCommand = `echo "bearer-of-$TURNBRIDGE_JOB"` })
	release := make(chan struct{})
	e.Model.On("slow", model.All(model.Until(release), model.Exec("true")), model.Say("done"))
	jobs := map[string]string{"slow": e.Submit("a", scripted("slow"))}
	first[*schema.TurnStarted](e, "a", jobs["slow"])
	for _, prompt := range []string{"second", "third"} {
		jobs[prompt] = e.Submit("b", scripted(prompt))
		e.Result("b", jobs[prompt])
	}
	close(release)
	e.Result("a", jobs["slow"])
	for _, request := range e.Model.Requests() {
		equal(t, "the token", request.Token(), "bearer-of-"+jobs[request.LastUserText()])
	}
	equal(t, "model calls", len(e.Model.Requests()), 4)
	e.Stop(w)
	nowhere(t, "bearer-of-seq", logs, e.NATS.StoreDir(), e.Config.StateDir)
}

func TestNoGrantOpensWhatIsHidden(t *testing.T) {
	e := onCodex(t)
	e.Approve(bridgetest.Always("allow"))
	hidden := rig.Dir(t)
	inside := filepath.Join(hidden, "inside")
	must(t, os.Mkdir(inside, 0o700))
	write(t, filepath.Join(inside, "file"), "buried treasure")
	e.Model.On("dig", model.Call("", "request_permissions", fmt.Sprintf(`{"reason":"r","permissions":{"file_system":{"write":[%q]}}}`, inside)),
		model.Exec("cat "+inside+"/file"), model.EchoTools)
	found := e.Complete("s", schema.Job{Prompt: "dig", Settings: schema.Settings{DenyRead: []string{hidden}}}).Text
	equal(t, "the file was read", strings.Contains(found, "treasure"), false)
	equal(t, "cause", first[*schema.ApprovalResolved](e, "s", "").Cause, schema.CausePolicy)
}
