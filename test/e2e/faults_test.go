package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestOddButHarmlessServersEndInOneResult(t *testing.T) {
	e := onFake(t)
	for name, directive := range map[string]string{
		"early": script.CompletedBeforeReply, "unsaid": script.NoCompletion, "quiet": script.NoCompletionQuiet, "garbage": script.Garbage,
		"method": script.UnknownMethod, "item": script.UnknownItem, "field": script.UnknownField, "enum": script.UnknownEnum,
	} {
		job := e.Submit(name, script.Join(directive, script.Say("fine")))
		defer func() {
			result := e.Result(name, job)
			equal(t, name, string(result.Status)+" "+result.Text, "completed fine")
			equal(t, name+" turns", len(all[*schema.TurnStarted](e, name, "")), 1)
		}()
	}
}

func TestCodexExitingInMidTurnFailsOnlyThatJob(t *testing.T) {
	e := onFake(t)
	before := e.Complete("s", "hello")
	failed(t, e.Run("s", script.Exit(7, "out of cheese")), schema.CodeCodexExited, "status 7", "out of cheese")
	equal(t, "the next job", e.Complete("s", "again").Usage, before.Usage)
}

func TestCodexExitingAtStart(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	real, broken := e.Config.Codex.Bin, filepath.Join(rig.Dir(t), "broken")
	write(t, broken, "")
	e.Config.Codex.Bin = filepath.Join(filepath.Dir(broken), "codex")
	launcher := "#!/bin/sh\nif [ -e " + broken + " ]; then echo no licence >&2; exit 3; fi\nexec " + real + " \"$@\"\n"
	if err := os.WriteFile(e.Config.Codex.Bin, []byte(launcher), 0o700); err != nil {
		t.Fatal(err)
	}
	w := e.Start()
	failed(t, e.Run("s", "hello"), schema.CodeCodexExited, "status 3", "no licence")
	if w.Ready() == nil {
		t.Error("the worker says that it is ready")
	}
	if err := os.Remove(broken); err != nil {
		t.Fatal(err)
	}
	// Until then a job could share a start that began before the mending.
	eventually(e, "Codex to start", func() bool { return w.Ready() == nil })
	e.Complete("s", "hello")
	equal(t, "readiness", w.Ready(), nil)
}

func TestMoreAttemptsAfterCodexExits(t *testing.T) {
	e := onFake(t)
	job := e.Submit("s", schema.Job{Prompt: script.Exit(1, "boom"), Settings: schema.Settings{MaxAttempts: 2}})
	failed(t, e.Result("s", job), schema.CodeCodexExited)
	started := all[*schema.TurnStarted](e, "s", job)
	equal(t, "attempts", len(started), 2)
	equal(t, "the last attempt", started[len(started)-1].Attempt, 2)
}

func TestALinePastTheLimitHarmsNoOtherSession(t *testing.T) {
	e := onFake(t)
	other := e.Submit("other", script.Sleep(time.Hour))
	first[*schema.TurnStarted](e, "other", other)
	job := e.Submit("big", script.Join(script.Line(20), script.Say("survived")))
	equal(t, "text", e.Result("big", job).Text, "survived")
	equal(t, "marked", first[*schema.ToolCompleted](e, "big", job).Truncated, true)
	e.Send("steer", "other", "still there?")
	first[*schema.MailDelivered](e, "other", other)
}

func TestAHugeHistoryResumes(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w := e.Start()
	job := e.Submit("s", "remember this")
	e.Result("s", job)
	e.Stop(w)

	// As many large tool outputs leave it: events that the model never sees again.
	rollout, err := os.OpenFile(script.FindRollout(e.Config.Codex.Home, first[*schema.TurnStarted](e, "s", job).Thread), os.O_APPEND|os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	var last struct{ Ordinal int }
	for decoder := json.NewDecoder(rollout); decoder.More(); {
		if err := decoder.Decode(&last); err != nil {
			t.Fatal(err)
		}
	}
	type payload struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	}
	filler := payload{"agent_message", strings.Repeat("x", 1<<20)}
	for encoder, i := json.NewEncoder(rollout), 1; i <= 200 && err == nil; i++ {
		err = encoder.Encode(struct {
			Timestamp string  `json:"timestamp"`
			Ordinal   int     `json:"ordinal"`
			Type      string  `json:"type"`
			Payload   payload `json:"payload"`
		}{"2027-01-01T00:00:00.000Z", last.Ordinal + i, "event_msg", filler})
	}
	if closeErr := rollout.Close(); err != nil || closeErr != nil {
		t.Fatal(err, closeErr)
	}
	e.Start()
	e.Complete("s", "go on")
	equal(t, "history", strings.Join(lastRequest(e).UserTexts(), ","), "remember this,go on")
}

func TestTimeLimits(t *testing.T) {
	t.Parallel()
	// No limit is shorter than this, since each also bounds Codex's reply to turn/start.
	const stall = 3 * time.Second
	e := bridgetest.Fake(t)
	e.Start(func(c *bridge.Config) { c.StallTimeout = stall })
	silent := e.Submit("silent", script.Command(2*stall))
	chatter := e.Submit("chatter", schema.Job{Prompt: script.Chatter, Settings: schema.Settings{Timeout: schema.Duration(stall)}})
	hung := e.Submit("hung", script.Hang)
	// Neither limit counts the wait for an approval.
	asks := e.Submit("asks", schema.Job{Prompt: script.Ask(script.CommandApproval), Settings: schema.Settings{
		Timeout: schema.Duration(stall), ApprovalTimeout: schema.Duration(2 * stall),
	}})
	equal(t, "a silent command", e.Result("silent", silent).Status, schema.Completed)
	failed(t, e.Result("chatter", chatter), schema.CodeTimeout, "timeout")
	failed(t, e.Result("hung", hung), schema.CodeStalled)
	equal(t, "a long approval", e.Result("asks", asks).Status, schema.Completed)
}

func TestAFloodArrivesWholeAndInOrder(t *testing.T) {
	e := onFake(t)
	const deltas, output = 50_000, 3 << 20
	job := e.Submit("s", script.Join(script.Output(output), script.Flood(deltas)))
	if result := e.Result("s", job); result.Text != script.FloodText(deltas) || streamed(e, "s", job) != result.Text {
		t.Error("the text changed on its way")
	}
	var printed strings.Builder
	for _, token := range all[*schema.TokenOutput](e, "s", job) {
		printed.WriteString(token.Text)
	}
	equal(t, "output", printed.String(), script.OutputText(output))
	done := first[*schema.ToolCompleted](e, "s", job)
	if len(done.Output) != schema.MaxToolOutput || !done.Truncated {
		t.Errorf("tool.completed has %d bytes, truncated %t", len(done.Output), done.Truncated)
	}
}

func TestAnOversizeEventGoesThroughTheObjectStore(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t, natstest.MaxPayload(64<<10))
	e.Start()
	const deltas = 100_000
	job := e.Submit("s", schema.Job{Prompt: script.Flood(deltas), Metadata: json.RawMessage(`{"a":1}`)})
	result := e.Result("s", job)
	if !result.Truncated || result.Text == "" || !strings.HasPrefix(script.FloodText(deltas), result.Text) || string(result.Metadata) != `{"a":1}` {
		t.Errorf("the cut result is %.200v", result)
	}
	equal(t, "tokens", streamed(e, "s", job), script.FloodText(deltas))
	var status schema.JobStatus
	e.Lookup("job", schema.JobQuery{Session: "s", Job: job}, &status)
	equal(t, "the whole", whole[*schema.TurnFinished](e, status.Dataref).Text, script.FloodText(deltas))
}

func TestAUsageLimitPausesIntake(t *testing.T) {
	for code, refusal := range map[schema.Code]model.Handler{
		schema.CodeUsageLimit: model.Status(429, `{"error":{"type":"usage_limit_reached","message":"limit"}}`),
		schema.CodeAuthFailed: model.Status(401, `{"error":{"message":"expired"}}`),
	} {
		t.Run(string(code), func(t *testing.T) {
			t.Parallel()
			e := bridgetest.Real(t)
			mended := make(chan struct{})
			e.Model.Handle(func(r *model.Request, reply *model.Reply) {
				select {
				case <-mended:
					model.Echo(r, reply)
				default:
					refusal(r, reply)
				}
			})
			e.Start(func(c *bridge.Config) { c.Concurrency, c.Lease = 2, 6*time.Second })
			sessions, jobs := []string{"a", "b", "c", "d"}, []string{}
			for i := range 20 {
				jobs = append(jobs, e.Submit(sessions[i%4], "job "+string(rune('A'+i))))
			}
			equal(t, "why", first[*schema.WorkerPaused](e, "_", "").Code, code)
			first[*schema.TurnRetrying](e, "a", jobs[0])
			close(mended)
			first[*schema.WorkerResumed](e, "_", "")
			for i, job := range jobs {
				equal(t, job, e.Result(sessions[i%4], job).Text, "job "+string(rune('A'+i)))
			}
			e.Complete("a", "last")
			equal(t, "history", strings.Join(lastRequest(e).UserTexts(), ","), "job A,job E,job I,job M,job Q,last")
		})
	}
}

func TestAUsageLimitAfterAToolFailsTheJob(t *testing.T) {
	e := onFake(t)
	failed(t, e.Run("s", script.Join(script.Command(0), script.Fail("usageLimitExceeded", "limit"))), schema.CodeUsageLimit)
	first[*schema.WorkerPaused](e, "_", "")
}
