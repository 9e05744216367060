package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/model"
)

func delivered(e *bridgetest.Env, session, message string) schema.Event {
	e.T.Helper()
	return e.Await("the delivery of "+message, func(event schema.Event) bool {
		d, ok := event.Data.(*schema.MailDelivered)
		return ok && event.Session == session && d.Message == message
	})
}

func via(event schema.Event) string { return event.Data.(*schema.MailDelivered).Via }

func queued(e *bridgetest.Env, session, message string) string {
	e.T.Helper()
	return first(e, session, "", func(q *schema.MailQueued) bool { return q.Message == message }).Reason
}

func history(e *bridgetest.Env) string { return strings.Join(lastRequest(e).UserTexts(), "\n") }

func TestASteerCutsIntoTheRunningTurn(t *testing.T) {
	e := onCodex(t)
	e.Model.On("write", model.All(model.Partial("Once upon"), model.Hang), model.Say("Shorter."))
	job := e.Submit("s", "write")
	cut := first[*schema.TokenMessage](e, "s", job).Item
	steer := e.Send(subjects.Steer, "s", schema.Message{Text: "be brief", From: "ada"})
	equal(t, "text", e.Result("s", job).Text, "Shorter.")
	equal(t, "via", via(delivered(e, "s", steer)), schema.ViaSteer)
	equal(t, "discarded", first[*schema.MessageDiscarded](e, "s", job).Item, cut)
	contains(t, "the model's input", lastRequest(e).LastUserText(), `from="ada"`, "be brief")
}

func TestASteerWaitsAndMailWakes(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w := e.Start()
	early := e.Send(subjects.Steer, "s", "early steer")
	equal(t, "why", queued(e, "s", early), schema.ReasonNoSession)
	e.Complete("s", schema.Job{Prompt: "job", Settings: schema.Settings{Sandbox: schema.ReadOnly, Mode: schema.ModeAuto, Model: "chosen"}})
	equal(t, "via", via(delivered(e, "s", early)), schema.ViaNextTurn)
	idle := e.Send(subjects.Steer, "s", "idle steer")
	equal(t, "why", queued(e, "s", idle), schema.ReasonIdle)
	e.Stop(w)

	one, two := e.Send(subjects.Mail, "s", "mail one"), e.Send(subjects.Mail, "s", "mail two")
	e.Start()
	wake := delivered(e, "s", idle)
	equal(t, "the wake", e.Result("s", wake.Job).Status, schema.Completed)
	for _, message := range []string{one, two} {
		equal(t, "one turn for all", delivered(e, "s", message).Job+via(delivered(e, "s", message)), wake.Job+schema.ViaWake)
	}
	started := first[*schema.TurnStarted](e, "s", wake.Job)
	equal(t, "the wake's settings", fmt.Sprint(started.Model, started.Permissions), "chosen{auto read-only false}")
	e.Complete("s", "end")
	texts := regexp.MustCompile(`(early|idle) steer|job|mail (one|two)|end`).FindAllString(history(e), -1)
	equal(t, "history", strings.Join(texts, ","), "early steer,job,idle steer,mail one,mail two,end")
}

func TestASteerThatAnInterruptDropsReachesTheNextTurn(t *testing.T) {
	e := onCodex(t)
	// Codex takes no steer while an approval is pending.
	e.Model.On("ask", model.Escalate("true", "why"))
	job := e.Submit("s", "ask")
	first[*schema.ApprovalQueued](e, "s", job)
	steer := e.Send(subjects.Steer, "s", "do not lose me")
	eventually(e, "the steer to be taken in", func() bool {
		var session schema.SessionStatus
		e.Lookup("session", schema.SessionQuery{Session: "s"}, &session)
		return session.Waiting == 1
	})
	e.Send(subjects.Cancel, "s", nil)
	equal(t, "why", queued(e, "s", steer), schema.ReasonTurnEnded)
	next := e.Submit("s", "next")
	equal(t, "delivery", delivered(e, "s", steer).Job, next)
	e.Complete("s", "last")
	equal(t, "times in the history", strings.Count(history(e), "do not lose me"), 1)
}

func TestNumberedSteersAcrossTurnsAndARestart(t *testing.T) {
	t.Parallel()
	e := bridgetest.Real(t)
	w := e.Start()
	release := make(chan struct{})
	e.Model.Handle(model.All(model.Until(release), model.Say("ok")))
	var ids, want []string
	for n := range 200 {
		want = append(want, fmt.Sprintf("steer-%03d", n))
		ids = append(ids, e.Send(subjects.Steer, "s", want[n]))
		switch n {
		case 10, 110, 170:
			e.Submit("s", "a turn")
		case 40:
			delivered(e, "s", ids[20])
		case 60:
			close(release)
		case 120:
			w.Abort()
		case 150:
			<-w.Done()
			e.Start()
		}
	}
	delivered(e, "s", ids[150])
	e.Complete("s", "the last turn")
	equal(t, "history", strings.Join(regexp.MustCompile(`steer-\d+`).FindAllString(history(e), -1), " "), strings.Join(want, " "))
	var told []string
	for _, d := range all[*schema.MailDelivered](e, "s", "") {
		told = append(told, d.Message)
	}
	equal(t, "deliveries", strings.Join(told, " "), strings.Join(ids, " "))
}

func TestAFullMailboxRefusesTheNewAndKeepsTheOld(t *testing.T) {
	e := onFake(t)
	for n := range schema.MaxMailbox {
		e.Send(subjects.Steer, "s", fmt.Sprint("message ", n))
	}
	rejected(e, "s", e.Send(subjects.Steer, "s", "one too many"), schema.CodeMailboxFull, "1000")
	rejected(e, "s", e.Send(subjects.Steer, "s", " "), schema.CodeInvalidInput, "text")
	e.Complete("s", "read them")
	equal(t, "deliveries", len(all[*schema.MailDelivered](e, "s", "")), schema.MaxMailbox)
}

func TestMailTooLargeForOneInputFollowsAsSteers(t *testing.T) {
	e := onFake(t)
	var last string
	for range 9 {
		last = e.Send(subjects.Steer, "s", strings.Repeat("x", schema.MaxMessage))
	}
	queued(e, "s", last)
	job := e.Submit("s", "!sleep 1h")
	equal(t, "delivery", delivered(e, "s", last).Job, job)
}

func TestMailTooLargeForOneWakeWakesAgain(t *testing.T) {
	t.Parallel()
	e := bridgetest.Fake(t)
	e.Stop(e.Start())
	var last string
	for range 12 {
		last = e.Send(subjects.Mail, "s", strings.Repeat("x", schema.MaxMessage))
	}
	e.Start()
	delivered(e, "s", last)
	equal(t, "deliveries", len(all[*schema.MailDelivered](e, "s", "")), 12)
}
