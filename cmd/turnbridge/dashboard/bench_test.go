package dashboard

import (
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/performance"
	"github.com/chromedp/chromedp"

	"github.com/turnbridge/turnbridge/bridge/bridgetest"
	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/bridge/record"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/fakecodex/script"
	"github.com/turnbridge/turnbridge/test/natstest"
)

// BenchmarkFrames watches one of 200 sessions that each stream 20 tokens a second, for ten seconds.
func BenchmarkFrames(b *testing.B) {
	const sessions, rate = 200, 20
	e := bridgetest.Fake(b)
	e.Config.Concurrency = sessions
	e.Start()
	p := openTab(b, startBrowser(b), serve(b, e.URL).Link())
	for n := range sessions {
		e.Submit(fmt.Sprint("paced-", n), script.Paced(3600*rate, rate))
	}
	p.see("#stat-running", fmt.Sprint(sessions))
	p.open("paced-0")
	p.until("all('.message').length")
	assert.Must(chromedp.Call(p.ctx, performance.Enable, performance.EnableParams{TimeDomain: "threadTicks"}))
	var frames []float64
	var longTasks int
	for b.Loop() {
		before := p.texts(".message")
		seen := eval[struct {
			Frames    []float64 `json:"frames"`
			LongTasks int       `json:"longTasks"`
		}](p, `new Promise((resolve) => {
			const seen = { frames: [], longTasks: 0 };
			const observer = new PerformanceObserver((list) => { seen.longTasks += list.getEntries().length; });
			observer.observe({ type: 'longtask' });
			const frame = (start, last) => requestAnimationFrame((now) => {
				if (last) seen.frames.push(now - last);
				if (now - start < 10000) return frame(start, now);
				observer.disconnect();
				resolve(seen);
			});
			frame(performance.now());
		})`)
		assert.Equal(b, p.texts(".message") != before, true, "it streamed meanwhile")
		frames, longTasks = append(frames, seen.Frames...), longTasks+seen.LongTasks
	}
	slices.Sort(frames)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(frames[len(frames)/2], "p50-ms/frame")
	b.ReportMetric(frames[len(frames)*99/100], "p99-ms/frame")
	b.ReportMetric(frames[len(frames)-1], "max-ms/frame")
	b.ReportMetric(float64(longTasks), "long-tasks")
	// Unlike frame times, this hardly depends on what else the machine is doing.
	for _, metric := range assert.Must(chromedp.Call(p.ctx, performance.GetMetrics, cdp.Empty{})).Metrics {
		if metric.Name == "TaskDuration" {
			b.ReportMetric(100*metric.Value/b.Elapsed().Seconds(), "%main-thread")
		}
	}
}

// BenchmarkOpen times from choosing a session until its last turn is drawn. Each turn has 20 tokens.
func BenchmarkOpen(b *testing.B) {
	url := natstest.New(b).URL()
	f := clienttest.New(b, url)
	link, browser := serve(b, url).Link(), startBrowser(b)
	for _, turns := range []int{1, 1000} {
		session := fmt.Sprint(turns, "-turns")
		for n := range turns {
			f.Turn(session, fmt.Sprint("job-", n), uint64(n+1), append(slices.Repeat([]string{"word "}, 19), fmt.Sprint("end-", n+1))...)
		}
		b.Run(session, func(b *testing.B) {
			p := openTab(b, browser, link)
			for b.Loop() {
				eval[string](p, "location.hash = %s", "session="+session)
				p.see(".over .message", fmt.Sprint("end-", turns))
				b.StopTimer()
				eval[string](p, "location.hash = ''")
				p.see("#welcome", "No session")
				b.StartTimer()
			}
		})
	}
}

// BenchmarkListing is how long a dashboard takes to learn of 100,000 sessions from a worker.
func BenchmarkListing(b *testing.B) {
	const sessions = 100_000
	e := bridgetest.Fake(b)
	f := clienttest.New(b, e.URL)
	e.Start()
	for n := range sessions {
		assert.Must(f.State.Put(b.Context(), f.Names.Session(fmt.Sprint("old-", n)), e.Encode(record.Session{LastJob: "job", Worker: "w1"})))
	}
	c := assert.Must(client.New(e.Conn))
	for b.Loop() {
		var d directory
		assert.Equal(b, d.fill(c.Sessions(b.Context())), nil, "listing")
		assert.Equal(b, d.page("", 0).Total, sessions, "sessions")
	}
}
