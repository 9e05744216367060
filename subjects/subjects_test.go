package subjects

import (
	"strings"
	"testing"
)

func TestParseInput(t *testing.T) {
	for subject, want := range map[string]string{
		"codex.turn.demo":                        "",
		"codex.decide.A-b_9":                     "",
		"codex.turn":                             "missing",
		"codex.turn._":                           "reserved",
		"codex.turn.a.b":                         `'.'`,
		"codex.steer.*":                          `'*'`,
		"codex.mail.é":                           `'é'`,
		"codex.turn." + strings.Repeat("x", 129): "limit is 128",
		"turn.demo":                              "not an input",
		"codex.events.demo":                      "not an input",
	} {
		_, _, err := Default.ParseInput(subject)
		if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", subject, err, want)
		}
	}
}

func TestPrefixesCannotCollide(t *testing.T) {
	for _, bad := range []string{"", "Codex", "a.b", "a b", "*", "_x", "agents"} {
		if _, err := ParsePrefix(bad); err == nil {
			t.Errorf("prefix %q was accepted", bad)
		}
	}
}

func TestNamesRoundTrip(t *testing.T) {
	private := Private{Prefix: Default, Key: "K3Y"}
	if got, err := Default.ParsePrivate(private.AllState()); err != nil || got != private {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := Default.ParsePrivate("orders.>"); err == nil {
		t.Error("a stranger's stream was accepted")
	}
	bucket, object, err := Default.ParseDataref(Dataref(Default.DataBucket(), "s/1"))
	if err != nil || bucket != "CODEX_DATA" || object != "s/1" {
		t.Errorf("got %q, %q, %v", bucket, object, err)
	}
	if _, _, err := Default.ParseDataref(Dataref("OTHER_DATA", "x")); err == nil {
		t.Error("another fleet's dataref was accepted")
	}
}

func FuzzParseInput(f *testing.F) {
	for _, seed := range []string{"codex.turn.demo", "codex.turn.>", "codex.cancel..", "codex._wake.a", "codex.mail.a b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, subject string) {
		kind, session, err := Default.ParseInput(subject)
		if err == nil && (Default.Input(kind, session) != subject || strings.ContainsAny(session, ".*> \t\r\n")) {
			t.Fatalf("%q parsed as %q, %q", subject, kind, session)
		}
	})
}
