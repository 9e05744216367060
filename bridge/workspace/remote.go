package workspace

import (
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/schema"
)

// remote is a repository that the operator named. Its address and credentials
// reach git through the environment, never a file.
type remote struct {
	name        string
	url         string // without an HTTP user or password
	origin      string // the scheme and host to which those belong
	credentials *url.Userinfo
}

func parseRemotes(repos map[string]string) (map[string]remote, error) {
	remotes := map[string]remote{}
	for name, address := range repos {
		r, err := parseRemote(strings.TrimSpace(name), strings.TrimSpace(address))
		if err != nil {
			return nil, err
		}
		key := strings.ToLower(r.name)
		if _, twice := remotes[key]; twice {
			return nil, fmt.Errorf("the name %q is given twice", key)
		}
		remotes[key] = r
	}
	if _, err := exec.LookPath("git"); err != nil && len(remotes) > 0 {
		return nil, fmt.Errorf("checkouts need git: %w", err)
	}
	return remotes, nil
}

func parseRemote(name, address string) (r remote, err error) {
	r = remote{name: name, url: address}
	scheme, _, hasColon := strings.Cut(strings.ToLower(address), ":")
	switch {
	case name == "" || address == "" || strings.Contains(name, "://"):
		return r, fmt.Errorf("each entry must be name=url")
	case scheme == "http" || scheme == "https":
		u, err := url.Parse(address)
		if err != nil {
			return r, fmt.Errorf("the URL of %q is malformed; percent-encode its password", name) // err would show it.
		}
		r.credentials, u.User = u.User, nil
		r.url, r.origin = u.String(), u.Scheme+"://"+u.Host
	case !hasColon || strings.Contains(scheme, "/"):
		r.url, err = filepath.Abs(address)
	}
	return r, err
}

func (m *Manager) remote(name string) (remote, bool) {
	r, ok := m.repos[strings.ToLower(strings.TrimSpace(name))]
	return r, ok
}

func (m *Manager) remoteNames() []string {
	var names []string
	for _, r := range m.repos {
		names = append(names, r.name)
	}
	slices.Sort(names)
	return names
}

// env returns the operator's environment, with this repository as the remote "source".
func (r remote) env() []string {
	env := append(operatorEnv(), "GIT_TERMINAL_PROMPT=0", "LC_ALL=C")
	config := []string{
		"remote.source.url", r.url,
		// Checkouts borrow objects that no branch may have any more.
		"gc.pruneExpire", "never", "gc.autoDetach", "false", "maintenance.autoDetach", "false",
		"core.logAllRefUpdates", "false", // A log would name the URL.
	}
	if r.credentials != nil {
		key := "credential." + r.origin + ".helper"
		env = append(env, "SOURCE_USER="+r.credentials.Username())
		if password, given := r.credentials.Password(); given {
			env = append(env, "SOURCE_PASSWORD="+password)
			config = append(config, key, "", key, `!f() { printf 'username=%s\npassword=%s\n' "$SOURCE_USER" "$SOURCE_PASSWORD"; }; f`)
		} else {
			// A name alone is either a token, or the user whose password the operator's helper has.
			config = append(config, "credential."+r.origin+".username", r.credentials.Username(),
				key, `!f() { printf 'password=\n'; }; f`)
		}
	}
	return withConfig(env, config...)
}

var urlSecrets = regexp.MustCompile(`(://)[^/\s]*@|\?[^\s'"]+`)

// redact takes credentials out of what git printed.
func (r remote) redact(text string) string {
	text = urlSecrets.ReplaceAllString(text, "$1")
	if r.credentials != nil {
		secret, given := r.credentials.Password()
		if !given || secret == "" {
			secret = r.credentials.Username()
		}
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}

// What git forbids in a ref's name, and what it would read as an option or as syntax.
var badRef = regexp.MustCompile(`[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|^[-+/.]|[/.]$|^@$`)

func checkRef(ref string) *schema.Error {
	if badRef.MatchString(ref) {
		return schema.Errorf(schema.CodeInvalidJob, "ref: %q is not the name of a branch, tag or commit", ref)
	}
	return nil
}
