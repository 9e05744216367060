package dashboard

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/client/clienttest"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestOnlyLoopbackAddressesAreAccepted(t *testing.T) {
	for addr, want := range map[string]string{"127.0.0.1:0": "127.0.0.1:0", " LocalHost:80\r\n": "127.0.0.1:80", "[::1]:8080": "[::1]:8080"} {
		assert.Equal(t, assert.Must(LoopbackAddr(addr)), want, addr)
	}
	for addr, want := range map[string]string{
		":8080": "not a loopback", "0.0.0.0:1": "not a loopback", "[::]:1": "not a loopback", "192.0.2.1:1": "not a loopback",
		"localhost.example:1": "not a loopback", "8080": "a host and a port", "127.0.0.1:65536": "a host and a port", "": "a host and a port",
	} {
		if _, err := LoopbackAddr(addr); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", addr, err, want)
		}
	}
}

func TestRequestsAreGuarded(t *testing.T) {
	url := natstest.New(t).URL()
	f := clienttest.New(t, url)
	s := serve(t, url)
	own := "http://" + s.listener.Addr().String()
	const submit, job = "POST /api/submit/s", `{"prompt":"refused"}`
	for _, c := range []struct {
		request, header, body string
		want                  int
	}{
		{"GET /", "Authorization:", "", 200},
		{"GET /", "Host:rebound.example", "", 421},
		{"GET /main.js", "Sec-Fetch-Site:cross-site", "", 403},
		{"GET /api/overview", "Host:localhost:9", "", 200},
		{"GET /api/overview", "Authorization:", "", 401},
		{"GET /api/overview?token=" + s.token, "Authorization:", "", 401},
		{"GET /api/events?session=s", "Authorization:Bearer null", "", 401},
		{"GET /api/events?session=", "", "", 400},
		{"GET /api/events?session=s&after=x", "", "", 400},
		{"GET /api/turns?session=*", "", "", 400},
		{"GET /api/approval?id=gone", "", "", 404},
		{"GET /api/submit/s", "", job, 405},
		{"OPTIONS /api/submit/s", "Origin:http://127.0.0.1:9", "", 403},
		{submit, "Authorization:", job, 401},
		{submit, "Authorization:Bearer " + s.token[1:], job, 401},
		{submit, "Host:127.0.0.1.example", job, 421},
		{submit, "Origin:http://127.0.0.1:9", job, 403},
		{submit, "Origin:null", job, 403},
		{submit, "Sec-Fetch-Site:same-site", job, 403},
		{submit, "", `{"prompt":"refused","sandbx":"read-only"}`, 400},
		{submit, "", strings.Repeat(" ", schema.MaxBody+1), 413},
		{"POST /api/cancel/s", "", "", 400},
		{"POST /api/submit/s.%3E", "", job, 400},
		{submit, "Origin:" + own, `{"prompt":"accepted"}`, 200},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		r := assert.Must(http.NewRequestWithContext(f.Ctx, method, own+path, strings.NewReader(c.body)))
		r.Close = true
		r.Header.Set("Authorization", "Bearer "+s.token)
		if name, value, _ := strings.Cut(c.header, ":"); name == "Host" {
			r.Host = value
		} else if name != "" {
			r.Header.Set(name, value)
		}
		response := assert.Must(http.DefaultClient.Do(r))
		body, h := string(assert.Must(io.ReadAll(response.Body))), response.Header
		response.Body.Close()
		what := c.request + " " + c.header
		assert.Equal(t, response.StatusCode, c.want, what+": "+body)
		assert.Equal(t, h.Get("Content-Security-Policy")+h.Get("Referrer-Policy"), contentPolicy+"no-referrer", what+": policy")
		assert.Equal(t, h.Get("Access-Control-Allow-Origin")+h.Get("Set-Cookie"), "", what+": sharing")
		assert.Equal(t, strings.Contains(body, s.token), false, what+": gives the token away")
	}
	first, _, err := schema.ParseJob(nil, f.Input(subjects.Turn, "s", 0).Data)
	assert.Equal(t, err, nil, "reading the job")
	assert.Equal(t, first.Prompt, "accepted", "the first job stored")
}
