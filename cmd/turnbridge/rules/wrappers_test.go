package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/rules"
	"github.com/turnbridge/turnbridge/schema"
)

func TestAnAllowedWrapperMustNameItsProgram(t *testing.T) {
	type loads struct{ open, exact bool }
	for want, commands := range map[loads][]string{
		{true, true}: {
			"sudo -u root rm", "sudo --user=root -- rm", "env -i A=1 rm", "nice -n 5 rm", "nice -n5 rm", "timeout -s KILL 5 rm",
			"xargs -0 -n 1 rm", "flock a=b rm", "bash -e check.sh", "sudo -u root env -u A timeout 5 go test",
		},
		{false, true}: {
			"env", "sudo -u root", "sudo --user root", "sudo -Eu root", "doas -u root", "env -u HOME", "env -C /srv", "env -S 'sudo -u root'",
			"timeout -s KILL 5", "timeout inf", "stdbuf -o L", "flock /run/lock", "flock a=b timeout 5", "taskset -c 0-3", "ionice -c idle",
			"/usr/bin/nice -n 5 sudo -u root", "xargs -I X env X", "bash -o pipefail -c", "bash +o history", "bash -c 'go test'",
			"watch ls", "su deploy -c ls", "ssh host uptime",
		},
		// These would run whatever is piped into them.
		{false, false}: {"sh", "sudo -u root bash -e", "xargs -d x env", "xargs sudo -u root", "ssh host"},
	} {
		for _, command := range commands {
			for exact, good := range map[bool]bool{false: want.open, true: want.exact} {
				_, err := rules.Parse(fmt.Appendf(nil, "[[allow]]\ncommand = %q\nexact = %t", command, exact))
				if good != (err == nil) || err != nil && !strings.Contains(err.Error(), "would allow any command") {
					t.Errorf("%q with exact = %t: %v", command, exact, err)
				}
			}
		}
	}
}

func TestWrappedCommandsMeetRules(t *testing.T) {
	decides := func(file, command string, want schema.Decision) {
		t.Helper()
		set, err := rules.Parse([]byte(file))
		if err != nil {
			t.Fatal(err)
		}
		if got := set.Decide("s", &schema.ApprovalRequested{Kind: schema.KindCommand, Command: command}); got.Decision != want {
			t.Errorf("%q under %q: got %+v, want %q", command, file, got, want)
		}
	}
	for _, wrapper := range []string{"sudo -u root", "env -i", "nice -n 5", "timeout 5", "xargs"} {
		wrapped := "[[allow]]\ncommand = '" + wrapper + " rm'\n"
		decides(wrapped, wrapper+" rm -rf x", schema.Allow)
		decides(wrapped, wrapper+" id rm", "")
		decides(wrapped, "rm x", "")
		decides("[[allow]]\ncommand = 'rm'", wrapper+" rm x", "")
		decides(wrapped+"[[deny]]\ncommand = 'rm -rf'", wrapper+" rm -fr x", schema.Deny)
		decides("[[deny]]\ncommand = 'rm'", wrapper+" /bin/rm x", schema.Deny)
	}
	// The documented blind spots are left to a person.
	for _, command := range []string{"cat flags | xargs rm", "env -S'rm -rf x'", "rm --recursive --force x"} {
		decides("[[deny]]\ncommand = 'rm -rf'", command, "")
	}
	decides("[[deny]]\ncommand = 'sudo rm'", "sudo -u root rm x", schema.Deny)
	decides("[[deny]]\ncommand = 'sudo rm'", "sudo /bin/rm x", "")
}
