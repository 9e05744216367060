//go:build unix

package main

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/turnbridge/turnbridge/subjects"
)

func TestDashboardPrintsALinkThatWorks(t *testing.T) {
	w := newWorld(t)
	w.run(exitUsage, "dashboard", "--listen", "8080").says("a host and a port").prints("")
	w.run(exitUnavailable, "dashboard").prints("")

	w, fleet := w.workerless()
	p := w.start("dashboard", "--json")
	page, token, _ := strings.Cut(p.await(p.out, `^\{"url":"(http://127\.0\.0\.1:\d+/#token=\w+)"\}\n`), "#token=")
	if code, body := w.get(page); code != http.StatusOK || !strings.Contains(body, "<title>turnbridge") {
		t.Errorf("the page is %d %.200q", code, body)
	}
	if code, _ := w.get(page + "api/overview"); code != http.StatusUnauthorized {
		t.Errorf("without the token, the status is %d", code)
	}
	request, err := http.NewRequestWithContext(fleet.Ctx, http.MethodPost, page+"api/submit/s", strings.NewReader(`{"prompt":"hello"}`))
	w.must(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	w.must(err)
	w.must(response.Body.Close())
	if job := fleet.Input(subjects.Turn, "s", 0); !strings.Contains(string(job.Data), "hello") {
		t.Errorf("the job is %s", job.Data)
	}
	w.run(exitFailed, "dashboard", "--listen", request.Host).says("--listen", "in use")
	p.signal(syscall.SIGINT).exits(0)
}
