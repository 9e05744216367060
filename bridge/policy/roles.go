package policy

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/turnbridge/turnbridge/schema"
)

const maxRoleFile = 1 << 20

// Role is an operator's preset. The permissions that it states are both the
// default and the most for its jobs; those it leaves unset are up to the job.
type Role struct {
	Instructions string
	Model        string
	Effort       string
	Mode         schema.Mode
	Sandbox      schema.Sandbox
	Network      *bool // unset with a Sandbox: none, but for full access
}

// Roles holds roles by their names in lower case. Nil is no roles.
type Roles map[string]Role

func (r Roles) find(name string) (Role, *schema.Error) {
	role, ok := r[keyword(name)]
	switch {
	case ok || keyword(name) == "":
		return role, nil
	case len(r) == 0:
		return role, schema.Errorf(schema.CodeInvalidJob, "role: %q is unknown; this worker has no roles", name)
	}
	return role, schema.Errorf(schema.CodeInvalidJob, "role: %q is not one of %q", name, slices.Sorted(maps.Keys(r)))
}

func (r Role) stated() schema.Settings {
	return schema.Settings{Mode: r.Mode, Sandbox: r.Sandbox, Network: r.Network}
}

func (r Role) ceiling() schema.Permissions {
	open := widest
	open.Network = r.Sandbox == ""
	return narrower(widest, overlay(open, r.stated()))
}

// apply returns the permissions of a job in this role, before the worker's limits.
func (r Role) apply(s schema.Settings) schema.Permissions {
	preset := overlay(defaults, r.stated())
	// The network that only came with full access goes with it.
	if r.Network == nil && (s.Sandbox != "" || s.Mode == schema.ModePlan) {
		preset.Network = false
	}
	return narrower(overlay(preset, s), r.ceiling())
}

// roleFile has Codex's own key names, so that its agent files serve as roles.
type roleFile struct {
	Name           string   `toml:"name"`
	Description    string   `toml:"description"`
	Nicknames      []string `toml:"nickname_candidates"`
	Instructions   string   `toml:"developer_instructions"`
	Model          string   `toml:"model"`
	Effort         string   `toml:"model_reasoning_effort"`
	Sandbox        *string  `toml:"sandbox_mode"`
	ApprovalPolicy *string  `toml:"approval_policy"`
	WorkspaceWrite struct {
		Network *bool `toml:"network_access"`
	} `toml:"sandbox_workspace_write"`
}

var (
	approvalPolicies = map[string]schema.Mode{"on-request": schema.ModeAsk, "never": schema.ModeAuto}
	efforts          = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra", "persistent"}
)

// LoadRoles checks the limits, and reads each NAME.toml in dir as the role NAME.
// A role that asks for more than the limits is an error. An empty dir is no roles.
func LoadRoles(dir string, limits Limits) (Roles, error) {
	if err := limits.Check(); err != nil || dir == "" {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("ROLES_DIR: %w", err)
	}
	roles := Roles{}
	for _, entry := range entries {
		name, isRole := strings.CutSuffix(keyword(entry.Name()), ".toml")
		// Editors and archivers leave hidden files beside the real ones.
		if !isRole || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if _, taken := roles[name]; taken {
			return nil, fmt.Errorf("role file %s: another file also defines the role %q; letter case does not tell roles apart", path, name)
		}
		if roles[name], err = loadRole(path, limits.withDefaults()); err != nil {
			return nil, fmt.Errorf("role file %s: %w", path, err)
		}
	}
	return roles, nil
}

func loadRole(path string, limits Limits) (Role, error) {
	file, err := readRoleFile(path)
	if err != nil {
		return Role{}, err
	}
	role := Role{
		Instructions: strings.TrimSpace(strings.ReplaceAll(file.Instructions, "\r\n", "\n")),
		Model:        strings.TrimSpace(file.Model),
		Effort:       keyword(file.Effort),
		Network:      file.WorkspaceWrite.Network,
	}
	if role.Effort != "" && !slices.Contains(efforts, role.Effort) {
		return Role{}, fmt.Errorf("model_reasoning_effort: %.40q is not one of %q", file.Effort, efforts)
	}
	if file.ApprovalPolicy != nil {
		if role.Mode = approvalPolicies[keyword(*file.ApprovalPolicy)]; role.Mode == "" {
			return Role{}, fmt.Errorf("approval_policy: %.40q is not one of %q", *file.ApprovalPolicy, slices.Sorted(maps.Keys(approvalPolicies)))
		}
	}
	if file.Sandbox != nil {
		if role.Sandbox, err = schema.ParseSandbox("sandbox_mode", *file.Sandbox); err != nil {
			return Role{}, err
		}
	}
	const networkKey = "sandbox_workspace_write.network_access"
	switch {
	case role.Sandbox.Wider(limits.MaxSandbox):
		return Role{}, fmt.Errorf("sandbox_mode: %s is more than MAX_SANDBOX, %s", role.Sandbox, limits.MaxSandbox)
	case role.Network != nil && *role.Network && !limits.AllowNetwork:
		return Role{}, errors.New(networkKey + ": needs ALLOW_NETWORK=true")
	case role.Network != nil && !*role.Network && role.Sandbox == schema.FullAccess:
		return Role{}, fmt.Errorf("%s: cannot be false with %s, which always has the network", networkKey, role.Sandbox)
	}
	return role, nil
}

func readRoleFile(path string) (file roleFile, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return file, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxRoleFile {
		return file, fmt.Errorf("must be a regular file of at most %d bytes", maxRoleFile)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return file, err
	}
	text, err := schema.Text(raw)
	if err != nil {
		return file, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		// A file that lost its content would otherwise be a role that limits nothing.
		return file, errors.New("is empty")
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		return file, fmt.Errorf("%s: is not a key of a role", strings.Join(unknown.Errors[0].Key(), "."))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		row, _ := bad.Position()
		line := strings.Split(string(text), "\n")[row-1]
		return file, fmt.Errorf("line %d, %.60q: %w", row, strings.TrimSpace(line), bad)
	}
	return file, err
}
