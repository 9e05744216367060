package profile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"

	fastjson "github.com/goccy/go-json"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/bridge/policy"
	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/schema"
)

const (
	providerName    = "turnbridge"
	sessionVariable = "TURNBRIDGE_SESSION"
)

// Request describes the job that a thread is to run.
type Request struct {
	Session, Job string
	// Root is the plain Workspace, or the session's checkout. Cwd is Root or inside it. All are real paths.
	Workspace, Root, Cwd string
	// Repo names the repository of which Root is a checkout, if it is one.
	Repo string
	// Borrowed is the directory of the git objects that the checkout borrows, if any.
	Borrowed string
	// DefaultModel, from [codex.Client.Defaults], serves a job that names no model.
	// Without either, a resumed thread keeps its last model and effort.
	DefaultModel string
	policy.Effective
}

// Fingerprint stands for a Spec. A loaded thread takes new options only when it
// is unloaded and resumed, so that must happen whenever the fingerprint changes.
type Fingerprint [sha256.Size]byte

// Spec is how a thread must be set up for a job.
type Spec struct {
	// Options go to StartThread or ResumeThread. They may hold a token.
	Options     codex.ThreadOptions
	Fingerprint Fingerprint
	// Guidance is a digest of the instructions, or empty if there are none. Keep
	// it with the thread, for the next job's [Spec.Amendment].
	Guidance string
	// Hidden lists the real paths that commands cannot read. The worker should
	// not read them for the job either, and must not publish the list.
	Hidden []string
	Secret Secret

	writes writes
	common []string // the directories in which other jobs write
}

// Writable lists the paths that Codex makes writable, following any link there.
// No job that could replace one may run at the same time.
func (s Spec) Writable() []string { return s.writes.open }

// LogValue keeps the token out of logs.
func (s Spec) LogValue() slog.Value { return slog.StringValue(fmt.Sprintf("%x", s.Fingerprint[:6])) }

// threadConfig is the part of Codex's configuration that is stated for each thread.
type threadConfig struct {
	Profile     string                       `json:"default_permissions"`
	Profiles    map[string]permissionProfile `json:"permissions,omitempty"`
	Projects    map[string]project           `json:"projects"`
	DocBytes    int                          `json:"project_doc_max_bytes"` // 0: AGENTS.md is among the instructions
	Effort      string                       `json:"model_reasoning_effort,omitempty"`
	Providers   map[string]provider          `json:"model_providers,omitempty"`
	Environment environment                  `json:"shell_environment_policy"`
	// AskTool gives the model request_permissions, whose every request needs an approval.
	AskTool bool `json:"features.request_permissions_tool,omitempty"`
	Quiet   bool `json:"suppress_unstable_features_warning,omitempty"` // about AskTool
}

// networkAdvice corrects Codex's own advice, which is to escalate: while any
// path is denied, an escalated command gets no network.
const networkAdvice = "Commands have no network, even with `require_escalated`. If you need it, call `request_permissions` " +
	"with `network.enabled` set to true, and once that is granted run the command as usual."

// mayAskForNetwork reports whether the job lacks the network and has someone to ask.
func (r Request) mayAskForNetwork() bool { return r.Mode == schema.ModeAsk && !r.Network }

type project struct {
	Trust string `json:"trust_level"`
}

type provider struct {
	Name  string `json:"name"`
	URL   string `json:"base_url"`
	API   string `json:"wire_api"`
	Token string `json:"experimental_bearer_token,omitempty"`
}

type environment struct {
	Inherit string            `json:"inherit"`
	Set     map[string]string `json:"set"`
}

// Thread returns the settings of the thread for one job. It runs the token
// command, if there is one, and fails where the permissions cannot be enforced.
func (p *Profile) Thread(ctx context.Context, req Request) (Spec, *schema.Error) {
	config := threadConfig{
		Profile:     ":danger-full-access",
		Projects:    p.projects(req),
		Effort:      req.Effort,
		Environment: environment{Inherit: "core", Set: commandVariables(req)},
		AskTool:     req.mayAskForNetwork(),
		Quiet:       req.mayAskForNetwork(),
	}
	var spec Spec
	if req.Sandbox != schema.FullAccess {
		if runtime.GOOS == "windows" && len(req.DenyRead) > 0 {
			return Spec{}, schema.Errorf(schema.CodeInvalidJob, "deny_read: cannot be enforced on Windows")
		}
		profile, err := p.sandbox(req, &spec)
		if err != nil {
			return Spec{}, err
		}
		config.Profile, config.Profiles = p.name, map[string]permissionProfile{p.name: profile}
	}
	spec.Options = codex.ThreadOptions{
		Cwd:                   req.Cwd,
		Model:                 cmp.Or(req.Model, req.DefaultModel),
		ApprovalPolicy:        "never",
		ApprovalsReviewer:     "user",
		DeveloperInstructions: p.instructions(req, spec.Hidden),
	}
	if req.Mode == schema.ModeAsk {
		spec.Options.ApprovalPolicy = "on-request"
		if req.Reviewer == policy.AutoReview {
			spec.Options.ApprovalsReviewer = "auto_review"
		}
	}
	if text := spec.Options.DeveloperInstructions; text != "" {
		spec.Guidance = schema.Digest([]byte(text))
	}
	// Alone, the advice must not displace the instructions in a trusted project's configuration.
	if config.AskTool && (spec.Guidance != "" || config.Projects[req.Cwd].Trust != "trusted") {
		spec.Options.DeveloperInstructions = strings.TrimSpace(networkAdvice + "\n\n" + spec.Options.DeveloperInstructions)
	}
	if p.config.ProviderURL != "" {
		token, err := p.token(ctx, req)
		if err != nil {
			return Spec{}, err
		}
		spec.Options.ModelProvider, spec.Secret = providerName, Secret{token}
		config.Providers = map[string]provider{providerName: {Name: providerName, URL: p.config.ProviderURL, API: "responses", Token: token}}
	}

	encoded, err := fastjson.Marshal(config)
	if err != nil {
		return Spec{}, schema.Errorf(schema.CodeCodexError, "encode the thread's configuration: %v", err)
	}
	spec.Options.Config = json.RawMessage(encoded)
	o := spec.Options
	spec.Fingerprint = sha256.Sum256(fmt.Appendf(nil, "%q%s", []string{o.Cwd, o.Model, o.ApprovalPolicy, o.ApprovalsReviewer, spec.Guidance}, encoded))
	return spec, nil
}

// projects states the trust of every directory whose .codex Codex might load.
// Left unstated, one would be trusted on the user's word or, if it is writable,
// for good: Codex would note it in the user's config.toml.
func (p *Profile) projects(req Request) map[string]project {
	trustedRepo := slices.ContainsFunc(p.config.Trusted, func(name string) bool { return strings.EqualFold(name, req.Repo) })
	projects := map[string]project{}
	for _, dir := range lineage(req.Cwd) {
		projects[dir] = project{"untrusted"}
		if req.Repo == "" && insideAny(p.trusted, dir) || trustedRepo && paths.Inside(req.Root, dir) {
			projects[dir] = project{"trusted"}
		}
	}
	return projects
}

// networkVariables are what tools need to reach the network from behind a proxy.
var networkVariables = strings.Fields(`
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
	SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE`)

func commandVariables(req Request) map[string]string {
	set := map[string]string{sessionVariable: req.Session}
	if req.Network || req.mayAskForNetwork() {
		for _, name := range networkVariables {
			// An @ marks a proxy's password.
			if value := os.Getenv(name); value != "" && !strings.Contains(value, "@") {
				set[name] = value
			}
		}
	}
	return set
}
