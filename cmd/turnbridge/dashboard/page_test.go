package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestPage(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(*testing.T, context.Context){
		"turn": testTurn, "steer and cancel": testSteerAndCancel, "hostile text": testHostileText, "kinds of approval": testKindsOfApproval,
		"cut requests and forms": testCutRequestsAndForms, "reconnects": testReconnects, "long session": testLongSession, "read-only user": testReadOnlyUser,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, browser)
		})
	}
}

func testSteerAndCancel(t *testing.T, browser context.Context) {
	e := bridgetest.Real(t)
	// Only the steer ends this call, so the turn cannot finish without it.
	e.Model.On("first", model.All(model.Partial("Still ", "writing"), model.Hang))
	e.Model.On("turn left", model.All(model.Partial("Turning"), model.Hang))
	e.Start()
	p := openTab(t, browser, serve(t, e.URL).Link())
	p.open("s")
	p.submit("first")
	p.see(".streaming", "Still writing")
	p.write("#prompt", "turn left")
	p.press("#steer")
	p.until("all('#prompt')[0].value === ''")
	p.see(".steer", "Steer from operatorturn left")
	p.see(".streaming", "Turning")

	p.submit("never mind")
	p.press("#waiting button")
	p.see(".turn > footer", "cancelled")
	p.press("#cancel")
	p.until("all('.turn > footer .badge').map((el) => el.textContent).join() === 'cancelled,cancelled'")
	p.see(".notice", "cancelled in the dashboard")
	p.see("#session-list", "cancelled")
}

func testHostileText(t *testing.T, browser context.Context) {
	const markup = `<img src=x onerror="document.title=1"><script>document.title=1</script>[a](javascript:1)`
	e := bridgetest.Real(t)
	e.Model.On("hostile",
		model.All(model.Reason(markup), model.Exec("echo '"+markup+"'")), model.Patch(model.AddFile("<b>.txt", markup)),
		model.Escalate("echo safe\u202e\u200b\x1b[2K\r\u00a0\U000e0041 '"+markup+"'", markup), model.Say(markup+"\u202e"))
	e.Start()
	p := openTab(t, browser, serve(t, e.URL).Link())
	p.open("s")
	p.submit("hostile " + markup)
	p.see(".card .prose", markup)
	assert.Equal(t, p.texts(".card .command mark"), "U+202E U+200B U+001B|U+000D U+00A0 U+E0041", "hidden characters")
	const injected = "#transcript :is(img, script, a, b), .request :is(img, script, a, b)"
	assert.Equal(t, p.count(injected), 0, "elements in the request")
	p.press(".card .deny")
	for _, where := range []string{".said", ".reasoning", ".output", ".row.added", ".message"} {
		p.see(where, markup)
	}
	p.see(".message mark", "U+202E")
	assert.Equal(t, p.count(injected), 0, "elements in the transcript")
}

func testKindsOfApproval(t *testing.T, browser context.Context) {
	e := bridgetest.Fake(t)
	e.Start()
	p := openTab(t, browser, serve(t, e.URL).Link())
	for _, c := range []struct {
		method, shown, button string
		want                  schema.Decision
	}{
		{script.FileChangeApproval, ".row.added", ".allow-session", schema.AllowSession},
		{script.PermissionsApproval, "pre", ".allow", schema.Allow},
		{script.Elicitation, ".prose", ".deny", schema.Deny},
	} {
		job := e.Submit("s", script.Ask(c.method))
		p.until("all('.card').length === 1 && all(%s).some((el) => el.textContent)", ".card "+c.shown)
		p.press(".card " + c.button)
		assert.Equal(t, bridgetest.First[*schema.ApprovalResolved](e.Recorder, "s", job).Decision, c.want, c.method)
		p.see("#cards-note", "Nothing waits")
	}
}

func testCutRequestsAndForms(t *testing.T, browser context.Context) {
	url := natstest.New(t).URL()
	f := clienttest.New(t, url)
	deadline := time.Now().Add(time.Hour)
	pending := func(session string, request schema.ApprovalRequested, dataref string) schema.PendingApproval {
		request.Approval, request.Deadline = session, deadline
		return schema.PendingApproval{Session: session, Dataref: dataref, ApprovalRequested: request}
	}
	cut := schema.ApprovalRequested{Common: schema.Common{Truncated: true}, Kind: schema.KindCommand, Command: "echo"}
	whole := schema.ApprovalRequested{Kind: schema.KindCommand, Command: "echo" + strings.Repeat("\n", 1000) + "the hidden tail"}
	items := []schema.PendingApproval{
		pending("cut", cut, f.Cut("cut", "j", &cut, &whole).Dataref),
		pending("lost", cut, subjects.Dataref(f.Prefix.DataBucket(), "lost/1")),
		pending("partial", cut, ""),
		pending("form", schema.ApprovalRequested{Kind: schema.KindMCP, MCP: &schema.MCPRequest{
			Server: "bank", Arguments: json.RawMessage(`{"account":9007199254740993}`),
			Schema: json.RawMessage(`{"properties":{"n":{"type":"integer"},"memo":{"type":"string"},"sure":{"type":"boolean"}},"required":["n"]}`),
		}}, ""),
	}
	clienttest.Answer(f, subjects.LookupApprovals, func(schema.ListQuery) any { return schema.Page[schema.PendingApproval]{Items: items} })
	p := openTab(t, browser, serve(t, url).Link())
	card := func(session string) string { return `.card[aria-label$=" ` + session + `"] ` }

	p.see(card("cut"), "Command, 1,001 lines")
	p.see(card("cut"), "shown in parts")
	p.press(card("cut") + ".parts button:last-child")
	p.see(card("cut"), "the hidden tail")
	for _, session := range []string{"lost", "partial"} {
		p.see(card(session), "cannot be allowed here")
		assert.Equal(t, p.texts(card(session)+"button"), "Deny", session+": buttons")
	}
	p.see(card("form"), "9007199254740993")
	p.photograph("approvals", "/srv/shop", 1440, 1300)
	p.press(card("form") + ".allow") // without the required field
	p.write(card("form")+"[type=number]", "7")
	p.press(card("form") + ".allow")
	assert.Equal(t, string(f.Input(subjects.Decide, "form", 0).Data), `{"approval":"form","decision":"allow","by":"operator","content":{"n":7}}`, "the decision")
}

func testReconnects(t *testing.T, browser context.Context) {
	bus := natstest.New(t)
	f := clienttest.New(t, bus.URL())
	toNATS := natstest.NewProxy(t, bus.Addr())
	s := serve(t, toNATS.URL())
	toDashboard := natstest.NewProxy(t, s.listener.Addr().String())
	p := openTab(t, browser, "http://"+toDashboard.Addr()+"/#token=stale")
	p.see("#problem", "Open the link")
	p.open("s")
	eval[string](p, "location.hash = %s", "token="+s.token)

	want := ""
	stream := func() {
		for range 50 {
			token := fmt.Sprint(len(want), " ")
			want += token
			f.Emit("s", "j", &schema.TokenMessage{Item: "m", Text: token})
		}
	}
	f.Emit("s", "j", &schema.TurnStarted{Prompt: "count"})
	for proxy, problem := range map[*natstest.Proxy]string{toNATS: "NATS is unreachable", toDashboard: "does not answer"} {
		stream()
		p.see(".message", want)
		stream()
		proxy.Refuse()
		p.see("#problem", problem)
		stream()
		proxy.Resume()
	}
	f.Emit("s", "j", &schema.TokenMessage{Item: "m", Text: "end"})
	p.see(".message", "end")
	assert.Equal(t, p.texts(".message"), want+"end", "the message")
	assert.Equal(t, p.count(".turn"), 1, "turns")
	assert.Equal(t, eval[string](p, "location.hash"), "#session=s", "the address")
}

func fillSession(f *clienttest.Fleet, session string, from, to int) {
	for n := from; n <= to; n++ {
		f.Turn(session, fmt.Sprint("job-", n), uint64(n), "answer ", fmt.Sprint(n))
	}
}

func testLongSession(t *testing.T, browser context.Context) {
	url := natstest.New(t).URL()
	f := clienttest.New(t, url)
	fillSession(f, "s", 1, 1000)
	p := openTab(t, browser, serve(t, url).Link())
	p.open("s")
	shows := func(first, last int) {
		t.Helper()
		var want []string
		for n := first; n <= last; n++ {
			want = append(want, fmt.Sprint("answer ", n))
		}
		p.until("all('.message').map((el) => el.textContent).join('|') === %s", strings.Join(want, "|"))
	}
	shows(991, 1000)
	fillSession(f, "s", 1001, 1030)
	shows(1011, 1030)
	p.press("#earlier")
	shows(1001, 1010)
	p.write("#turn-number", "1")
	p.do(chromedp.KeyEvent(kb.Enter))
	shows(1, 10)
	p.press("#later")
	shows(11, 20)
	p.press("#latest")
	shows(1021, 1030)

	f.Emit("s", "big", &schema.TurnStarted{Prompt: "much"})
	for n := range 400 {
		f.Emit("s", "big", &schema.MessageCompleted{Item: fmt.Sprint(n), Text: "step"})
	}
	f.Emit("s", "big", &schema.ToolStarted{Common: schema.Common{Agent: "scout"}, Item: "t", Kind: schema.KindCommand})
	for range 40 {
		f.Emit("s", "big", &schema.TokenOutput{Common: schema.Common{Agent: "scout"}, Item: "t", Text: script.OutputText(128 << 10)})
	}
	f.Publish(f.Cut("s", "big", &schema.MessageCompleted{Item: "m", Text: "cut"}, &schema.MessageCompleted{Item: "m", Text: "fetched whole"}))
	f.Emit("s", "big", &schema.TurnFinished{Status: schema.Failed, Error: schema.Errorf(schema.CodeStalled, "it went quiet")})
	p.see(".failure", "it went quiet")
	p.see(".message", "fetched whole")
	p.see(".sub-agent", "Part 439 of 439")
	p.photograph("long", "/srv/shop", 1440, 900)
	if elements, chars := p.count("#transcript *"), len(p.texts("#transcript")); elements > 1000 || chars > 30_000 {
		t.Errorf("the transcript holds %d elements and %d characters", elements, chars)
	}
}

func testReadOnlyUser(t *testing.T, browser context.Context) {
	bus := natstest.New(t, natstest.Tweak(func(o *server.Options) {
		o.NoAuthUser = "worker"
		o.Users = []*server.User{{Username: "worker", Password: "worker"}, {Username: "reader", Password: "reader", Permissions: &server.Permissions{
			Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.>"}},
			Publish: &server.SubjectPermission{Allow: []string{
				"codex.api.*", "$JS.API.STREAM.INFO.CODEX_EVENTS", "$JS.API.CONSUMER.CREATE.CODEX_EVENTS.>",
				"$JS.API.CONSUMER.MSG.NEXT.CODEX_EVENTS.*", "$JS.API.CONSUMER.DELETE.CODEX_EVENTS.*",
			}},
		}}}
	}))
	e := bridgetest.On(t, bus.URL())
	e.Start()
	e.Complete("s", script.Say("readable"))
	p := openTab(t, browser, serve(t, e.URL, nats.UserInfo("reader", "reader"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})).Link())
	p.see("#session-list", "s")
	// KeyEvent would send the character apart from its key, and so type it whatever the page says.
	assert.Must(chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"}))
	p.do(chromedp.KeyEvent(kb.ArrowDown), chromedp.KeyEvent(kb.Enter))
	p.see(".message", "readable")
	p.submit("not allowed")
	p.see("#composer-note", "NATS user may not do this")
	p.see("#composer-note", "codex.turn.s")
	assert.Equal(t, eval[string](p, "all('#prompt')[0].value"), "not allowed", "the draft")
	assert.Equal(t, p.texts("#problem"), "", "the page's problem")
}
