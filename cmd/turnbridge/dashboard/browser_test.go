package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/nats-io/nats.go"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
	"github.com/turnbridge/turnbridge/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// serve runs a dashboard until the test ends.
func serve(t testing.TB, url string, options ...nats.Option) *Server {
	nc := natstest.Connect(t, url, options...)
	s := assert.Must(Listen(Config{Client: assert.Must(client.New(nc)), Addr: "127.0.0.1:0", User: "operator", Connected: nc.IsConnected}))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Serve(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return s
}

func startBrowser(t testing.TB) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal("the dashboard's tests need chromium on PATH; on Debian: apt-get install chromium")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	browser, cancel := chromedp.NewContext(allocator)
	t.Cleanup(cancel)
	if err := chromedp.Do(browser); err != nil {
		t.Fatalf("starting %s: %v", path, err)
	}
	return browser
}

// tab is the page in a window of its own. A script error or a breach of the content policy fails the test.
type tab struct {
	t   testing.TB
	ctx context.Context
}

func openTab(t testing.TB, browser context.Context, link string) *tab {
	ctx, cancel := chromedp.NewContext(browser, chromedp.WithNewWindow(true))
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("in the page, at %s:%d: %s", message.URL, message.Line+1, message.Text)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		reading.Wait()
	})
	p := &tab{t, ctx}
	p.do(chromedp.EmulateViewport(1440, 900), chromedp.Navigate(link))
	return p
}

func run[T any](p *tab, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, 2*bridgetest.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		p.t.Fatal(err)
	}
	return result
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	run(p, chromedp.Steps(steps...))
}

// eval returns an expression's value. Its %s verbs take the arguments as JSON, and all(selector) lists elements.
func eval[T any](p *tab, expression string, args ...any) T {
	p.t.Helper()
	for i, arg := range args {
		args[i] = assert.Must(json.Marshal(arg))
	}
	script := "(async (all) => (" + fmt.Sprintf(expression, args...) + "))((selector) => [...document.querySelectorAll(selector)])"
	return run(p, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

// until waits for a frame in which the condition holds.
func (p *tab) until(condition string, args ...any) {
	p.t.Helper()
	wait := fmt.Sprintf(`new Promise((resolve) => {
		setTimeout(() => resolve(false), %d);
		const check = () => ((%s) ? resolve(true) : requestAnimationFrame(check));
		check();
	})`, bridgetest.Patience.Milliseconds(), condition)
	if !eval[bool](p, wait, args...) {
		p.t.Fatalf("never came true: %s %s\nThe page:\n%.3000s", condition, args, eval[string](p, "document.body.innerText"))
	}
}

func (p *tab) see(selector, text string) {
	p.t.Helper()
	p.until("all(%s).some((el) => el.checkVisibility() && el.textContent.includes(%s))", selector, text)
}

func (p *tab) count(selector string) int {
	p.t.Helper()
	return eval[int](p, "all(%s).length", selector)
}

func (p *tab) texts(selector string) string {
	p.t.Helper()
	return strings.Join(eval[[]string](p, "all(%s).map((el) => el.textContent)", selector), "|")
}

// press works a control from the keyboard, so a moving layout cannot make it miss.
func (p *tab) press(selector string) {
	p.t.Helper()
	p.until("all(%s).some((el) => el.checkVisibility() && !el.disabled && el.ariaDisabled !== 'true' && (el.focus(), true))", selector)
	p.do(chromedp.KeyEvent("\r"))
}

func (p *tab) write(selector, text string) {
	p.t.Helper()
	p.until("all(%s).some((el) => (el.focus(), el === document.activeElement) && (el.select(), true))", selector)
	assert.Must(chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text}))
}

func (p *tab) open(session string) {
	p.t.Helper()
	p.write("#filter", session)
	p.do(chromedp.KeyEvent("\r"))
	p.see("#session-name", session)
}

func (p *tab) submit(prompt string) {
	p.t.Helper()
	p.write("#prompt", prompt)
	p.press("#submit")
}
