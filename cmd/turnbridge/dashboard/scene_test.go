package dashboard

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/turnbridge/turnbridge/bridge"
	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/model"
)

var screenshots = flag.String("screenshots", "", "write pictures of the page to this directory")

// photograph saves the page in both themes, with a plain name for the test's scratch
// workspace, and without Codex's warning that it does not know the scripted model.
func (p *tab) photograph(name, workspace string, width, height int64) {
	if *screenshots == "" {
		return
	}
	p.do(chromedp.EmulateViewport(width, height))
	eval[int](p, "all('.notice').filter((el) => el.textContent.includes(%s)).map((el) => el.remove()).length", model.Name)
	for _, theme := range []string{"light", "dark"} {
		eval[bool](p, `(document.documentElement.dataset.theme = %s, document.activeElement.blur(), all('body *').flatMap((el) => [...el.childNodes])
			.forEach((node) => { if (node.data) node.data = node.data.replaceAll(%s, '/srv/shop'); }),
			new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(() => resolve(true)))))`, theme, workspace)
		assert.Equal(p.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+theme+".png"), run(p, chromedp.CaptureScreenshot()), 0o644), nil, "saving")
	}
}

const (
	retrySource = "package checkout\n\nfunc backoff(attempt int) time.Duration {\n\twait := base << attempt\n\treturn wait\n}\n"
	retryPatch  = "*** Update File: retry.go\n@@\n func backoff(attempt int) time.Duration {\n-\twait := base << attempt\n-\treturn wait\n" +
		"+\twait := min(base<<min(attempt, 16), maxWait)\n+\treturn wait/2 + rand.N(wait/2)\n }\n"
)

// A whole turn on the real Codex, from the prompt to its replay.
func testTurn(t *testing.T, browser context.Context) {
	e := bridgetest.Real(t, "tools.update_plan.enabled = true", "features.default_mode_request_user_input = true")
	root := e.Config.Workspace.Root
	assert.Equal(t, os.WriteFile(filepath.Join(root, "retry.go"), []byte(retrySource), 0o644), nil, "writing")
	plan := model.Call("", "update_plan", `{"plan":[{"step":"Find why retries arrive together","status":"completed"},`+
		`{"step":"Cap the backoff and add jitter","status":"completed"},{"step":"Push the fix for review","status":"in_progress"}]}`)
	e.Model.On("payment gateway",
		model.All(model.Reason("Retries in step with each other ", "point to a backoff without jitter."), model.Exec("grep -n attempt retry.go")),
		model.All(model.Stream(model.Commentary, "The wait in `backoff` has **no cap and no jitter**, ", "so every client retries at the same moment."), model.Patch(retryPatch)),
		model.All(model.Use(model.Usage{Input: 18400, Cached: 12100, Output: 620, Reasoning: 210}), plan),
		model.Escalate("git push origin HEAD:jitter", "Pushing the branch needs the network."),
		model.Escalate("touch allowed", "To leave a mark."), model.Say("The backoff is capped."))
	e.Model.On("release notes", model.Call("message_user", "request_user_input", `{"questions":[{"id":"q","header":"Version","question":"Which version is this release?",`+
		`"options":[{"label":"2.4.0","description":"It adds saved carts."},{"label":"2.3.1","description":"Count it as fixes only."}]}]}`), model.EchoTools)
	e.Model.On("hang", model.Hang)
	e.Model.On("fail", model.Fail("context_length_exceeded", "too long"))
	e.Start(func(c *bridge.Config) { c.WorkerID = "build-1" })
	s := serve(t, e.URL)
	p := openTab(t, browser, s.Link())
	p.see("#worker-list", "build-1")
	if *screenshots != "" {
		e.Run("audit-licences", "fail")
		for _, session := range []string{"docs-search", "bump-go-1-26", "triage-4182"} {
			e.Complete(session, "hello")
		}
		for _, session := range []string{"migrate-orders", "flaky-cart-test"} {
			bridgetest.First[*schema.TurnStarted](e.Recorder, session, e.Submit(session, "hang"))
		}
	}
	assert.Equal(t, eval[string](p, "location.hash + document.cookie"), "", "the address")
	p.photograph("welcome", root, 1440, 900)

	p.open("checkout-retries")
	p.submit("Checkout floods the payment gateway after an outage. Find out why, fix it and push a branch.")
	p.see(".card .command", "git push origin HEAD:jitter")
	p.see(".card", "runs outside the sandbox")
	p.until(`/^[45]:\d\d$/.test(all('.clock')[0].textContent)`)
	p.see(".reasoning", "point to a backoff without jitter.")
	p.see(".output", "wait := base << attempt")
	p.see(".row.added", "rand.N(wait/2)")
	p.see(".row.removed", "base << attempt")
	p.see(".plan .doing", "Push the fix")
	p.see(".tool", "waits for approval")
	p.see("#session-list", "asking")
	notes := e.Submit("release-notes", "Write the release notes.")
	p.see(".card", "Which version")
	p.until("!all('[aria-disabled=true]').length")
	if *screenshots != "" {
		p.see("#worker-list", "4 / 16")
	}
	p.photograph("turn", root, 1440, 900)
	p.photograph("narrow", root, 400, 800)
	p.do(chromedp.EmulateViewport(400, 800))
	p.press("#panes [data-pane=approvals]")
	p.photograph("narrow-approvals", root, 400, 800)
	p.do(chromedp.EmulateViewport(1440, 900))

	p.write(".card fieldset > input", "3.0.0")
	p.press(".card:has(fieldset) .allow")
	assert.Equal(t, e.Result("release-notes", notes).Text, `{"answers":{"q":{"answers":["3.0.0"]}}}`, "the answer")
	p.press(".card:has(.command) .deny")
	p.see(".card .command", "touch allowed")
	p.until("all('.card').length === 1")
	p.press(".card .allow")
	p.see(".turn > footer", "completed")
	assert.Must(os.Stat(filepath.Join(root, "allowed")))
	assert.Equal(t, p.texts(".verdict .badge, .verdict .muted"), "denied|by operator|allowed|by operator", "verdicts")
	p.see(".turn > footer", "18.5K tokens in (12.1K cached)")

	live := p.texts(".turn")
	p.do(chromedp.Reload())
	p.see(".turn > footer", "completed")
	if *screenshots == "" {
		assert.Equal(t, p.texts(".turn"), live, "the replay")
	}
}
